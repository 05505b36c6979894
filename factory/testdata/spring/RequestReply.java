import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;

import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.requestreply.ReplyingKafkaTemplate;
import org.springframework.messaging.handler.annotation.SendTo;

/**
 * The Spring side of TestSpringAndHarkCallEachOther. It calls the topic "hark.requests" and prints
 * the results, and replies to one request on "spring.requests". Its settings are system properties.
 */
@Configuration(proxyBeanMethods = false)
@EnableKafka
public class RequestReply {
    static final CountDownLatch requests = new CountDownLatch(1);
    static final Map<String, Object> config = Map.of("bootstrap.servers", System.getProperty("brokers"), "auto.offset.reset", "earliest");

    @SuppressWarnings("unchecked")
    public static void main(String[] args) throws InterruptedException {
        try (var context = new AnnotationConfigApplicationContext(RequestReply.class)) {
            ReplyingKafkaTemplate<String, String, String> template = context.getBean(ReplyingKafkaTemplate.class);
            for (String value : new String[] {"ping", "invalid"}) {
                var request = new ProducerRecord<String, String>(System.getProperty("hark.requests"), value);
                request.headers().add("hark_accept-failure", "1".getBytes(UTF_8));
                try {
                    System.out.printf("reply %s%n", template.sendAndReceive(request, Duration.ofSeconds(90)).get().value());
                } catch (ExecutionException e) {
                    System.out.printf("failure %s%n", e.getCause().getMessage());
                }
            }
            if (!requests.await(90, TimeUnit.SECONDS)) {
                throw new IllegalStateException("no request has arrived");
            }
        }
    }

    @Bean
    DefaultKafkaProducerFactory<String, String> producers() {
        return new DefaultKafkaProducerFactory<>(config, new StringSerializer(), new StringSerializer());
    }

    @Bean
    ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory(DefaultKafkaProducerFactory<String, String> producers) {
        var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
        factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(config, new StringDeserializer(), new StringDeserializer()));
        factory.setReplyTemplate(new KafkaTemplate<>(producers));
        factory.getContainerProperties().setPollTimeout(200);
        return factory;
    }

    @Bean
    ReplyingKafkaTemplate<String, String, String> template(DefaultKafkaProducerFactory<String, String> producers,
            ConcurrentKafkaListenerContainerFactory<String, String> factory) {
        var replies = factory.createContainer(System.getProperty("replies"));
        replies.getContainerProperties().setGroupId(System.getProperty("group") + "-replies");
        var template = new ReplyingKafkaTemplate<String, String, String>(producers, replies);
        template.setSharedReplyTopic(true);
        template.setReplyErrorChecker(reply -> {
            var type = reply.headers().lastHeader("hark_failure-type");
            return type == null ? null : new IllegalStateException(new String(type.value(), UTF_8));
        });
        return template;
    }

    @Bean
    Responder responder() {
        return new Responder();
    }

    public static class Responder {
        @KafkaListener(topics = "${spring.requests}", groupId = "${group}")
        @SendTo
        public String reply(String value) {
            requests.countDown();
            return value.toUpperCase();
        }
    }
}

import java.math.BigInteger;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;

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
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.retrytopic.RetryTopicConfiguration;
import org.springframework.kafka.retrytopic.RetryTopicConfigurationBuilder;
import org.springframework.kafka.retrytopic.RetryTopicHeaders;
import org.springframework.kafka.support.KafkaHeaders;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.messaging.handler.annotation.Payload;
import org.springframework.scheduling.TaskScheduler;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import org.springframework.util.backoff.FixedBackOff;

/**
 * The Spring side of spring_test.go. It prints the headers that Spring hands to its listeners, and
 * fails every record of the topics "direct" and "retried". Its settings are system properties.
 */
@Configuration(proxyBeanMethods = false)
@EnableKafka
public class Interop {
    // One dead letter from Hark, one from Spring, and two at the end of the retry flow.
    static final CountDownLatch deadLetters = new CountDownLatch(4);

    public static void main(String[] args) throws InterruptedException {
        try (var context = new AnnotationConfigApplicationContext(Interop.class)) {
            if (!deadLetters.await(90, TimeUnit.SECONDS)) {
                throw new IllegalStateException(deadLetters.getCount() + " dead letters did not come");
            }
        }
    }

    @Bean
    KafkaTemplate<String, String> template() {
        Map<String, Object> config = Map.of("bootstrap.servers", System.getProperty("brokers"));
        return new KafkaTemplate<>(new DefaultKafkaProducerFactory<>(config, new StringSerializer(), new StringSerializer()));
    }

    @Bean
    ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory(KafkaTemplate<String, String> template) {
        Map<String, Object> config = Map.of("bootstrap.servers", System.getProperty("brokers"), "auto.offset.reset", "earliest");
        var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
        factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(config, new StringDeserializer(), new StringDeserializer()));
        factory.setCommonErrorHandler(new DefaultErrorHandler(new DeadLetterPublishingRecoverer(template), new FixedBackOff(0, 0)));
        factory.getContainerProperties().setPollTimeout(200);
        return factory;
    }

    @Bean
    TaskScheduler scheduler() {
        return new ThreadPoolTaskScheduler();
    }

    @Bean
    RetryTopicConfiguration retries(KafkaTemplate<String, String> template) {
        return RetryTopicConfigurationBuilder.newInstance().includeTopic(System.getProperty("retried"))
                .maxAttempts(3).exponentialBackoff(1000, 2, 2000).doNotAutoCreateRetryTopics()
                .dltHandlerMethod("listeners", "retriedDead").create(template);
    }

    @Bean
    Listeners listeners() {
        return new Listeners();
    }

    public static class Listeners {
        @KafkaListener(topics = "${direct}", groupId = "${direct.group}")
        public void direct(String value) {
            throw new IllegalStateException("spring says no");
        }

        @KafkaListener(topics = "${direct}-dlt", groupId = "${direct.group}-dlt")
        public void directDead(@Payload String value,
                @Header(KafkaHeaders.DLT_ORIGINAL_TOPIC) String topic,
                @Header(KafkaHeaders.DLT_ORIGINAL_PARTITION) int partition,
                @Header(KafkaHeaders.DLT_ORIGINAL_OFFSET) long offset,
                @Header(KafkaHeaders.DLT_ORIGINAL_TIMESTAMP) long timestamp,
                @Header(KafkaHeaders.DLT_ORIGINAL_TIMESTAMP_TYPE) String timestampType,
                @Header(KafkaHeaders.DLT_ORIGINAL_CONSUMER_GROUP) String group,
                @Header(KafkaHeaders.DLT_EXCEPTION_FQCN) String type,
                @Header(KafkaHeaders.DLT_EXCEPTION_MESSAGE) String message) {
            System.out.printf("dead %s %s/%d@%d %s %d %s %s: %s%n", value, topic, partition, offset, timestampType, timestamp, group, type, message);
            deadLetters.countDown();
        }

        @KafkaListener(topics = "${retried}", groupId = "${retried.group}")
        public void retried(@Payload String value,
                @Header(KafkaHeaders.RECEIVED_TOPIC) String topic,
                @Header(name = RetryTopicHeaders.DEFAULT_HEADER_ATTEMPTS, required = false) Integer attempt,
                @Header(name = RetryTopicHeaders.DEFAULT_HEADER_BACKOFF_TIMESTAMP, required = false) byte[] due) {
            System.out.printf("retry %s %s attempt %s due %s%n", value, topic, attempt, due == null ? null : new BigInteger(due));
            throw new IllegalStateException("spring says no");
        }

        public void retriedDead(@Payload String value,
                @Header(KafkaHeaders.ORIGINAL_TOPIC) String topic,
                @Header(KafkaHeaders.ORIGINAL_OFFSET) long offset,
                @Header(RetryTopicHeaders.DEFAULT_HEADER_ORIGINAL_TIMESTAMP) byte[] timestamp) {
            System.out.printf("spent %s %s@%d %s%n", value, topic, offset, new BigInteger(timestamp));
            deadLetters.countDown();
        }
    }
}

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serializer;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.kafka.requestreply.ReplyingKafkaTemplate;
import org.springframework.kafka.support.KafkaHeaders;

/** ReplyingKafkaTemplate with a thread for each caller, and its responder. */
final class SpringRequester implements Peer {
  @Override
  public AutoCloseable start(Job job, Handler handler) throws InterruptedException {
    var codec = new JsonCodec();
    var replyProducers = new DefaultKafkaProducerFactory<byte[], JsonCodec.Invoice>(job.buildProducerProperties(), new ByteArraySerializer(), codec);
    var replyTemplate = new KafkaTemplate<>(replyProducers);
    var responder = newContainer(job, job.Topic(), job.Group(), codec);
    responder.setupMessageListener((MessageListener<byte[], JsonCodec.Order>) r -> {
      String topic = new String(r.headers().lastHeader(KafkaHeaders.REPLY_TOPIC).value());
      var reply = new ProducerRecord<byte[], JsonCodec.Invoice>(topic, codec.buildInvoice(r.value(), r.value().sequence));
      reply.headers().add(r.headers().lastHeader(KafkaHeaders.CORRELATION_ID));
      replyTemplate.send(reply);
    });
    responder.start();

    Serializer<JsonCodec.Order> orderSerializer = (topic, order) -> JsonCodec.writeValue(JsonCodec.ORDER_WRITER, order);
    Deserializer<JsonCodec.Invoice> invoiceDeserializer = (topic, data) -> JsonCodec.readValue(JsonCodec.INVOICE_READER, data);
    var requestProducers = new DefaultKafkaProducerFactory<byte[], JsonCodec.Order>(job.buildProducerProperties(), new ByteArraySerializer(), orderSerializer);
    var template = new ReplyingKafkaTemplate<>(requestProducers, newContainer(job, job.Output() + "-replies", job.Group() + "-replies", invoiceDeserializer));
    template.setDefaultReplyTimeout(Duration.ofSeconds(30));
    template.start();
    template.waitForAssignment(Duration.ofSeconds(20));

    List<JsonCodec.Order> orders = job.Requests().stream().map(data -> codec.deserialize("", data)).toList();
    var nextOffset = new AtomicLong(job.From()[0]);
    List<Thread> callers = new ArrayList<>();
    for (int i = 0; i < job.Handlers(); i++) {
      callers.add(new Thread(() -> {
        try {
          for (long offset; (offset = nextOffset.getAndIncrement()) < job.To()[0]; ) {
            var request = copyOrder(orders.get((int) ((Handler.hashPosition(0, offset) >>> 32) % orders.size())), offset);
            long start = System.nanoTime();
            JsonCodec.Invoice response = template.sendAndReceive(new ProducerRecord<>(job.Topic(), request)).get().value();
            handler.addLatency(System.nanoTime() - start);
            handler.addDigest(0, response.sequence, JsonCodec.digestInvoice(response));
          }
        } catch (Exception e) {
          handler.error = e;
        }
      }));
    }
    callers.forEach(Thread::start);
    return () -> {
      nextOffset.set(job.To()[0]);
      for (Thread caller : callers) {
        caller.join();
      }
      template.stop();
      template.destroy();
      responder.stop();
      requestProducers.destroy();
      replyProducers.destroy();
    };
  }

  private static <V> KafkaMessageListenerContainer<byte[], V> newContainer(Job job, String topic, String group, Deserializer<V> deserializer) {
    var properties = new ContainerProperties(topic);
    properties.setGroupId(group);
    if (Boolean.getBoolean("timedCommits")) {
      properties.setAckMode(ContainerProperties.AckMode.TIME);
      properties.setAckTime(1000);
    }
    var consumerProperties = job.buildProperties();
    consumerProperties.put("auto.offset.reset", "earliest");
    return new KafkaMessageListenerContainer<>(new DefaultKafkaConsumerFactory<>(consumerProperties, new ByteArrayDeserializer(), deserializer), properties);
  }

  private static JsonCodec.Order copyOrder(JsonCodec.Order original, long sequence) {
    var copy = new JsonCodec.Order();
    copy.id = original.id;
    copy.sequence = sequence;
    copy.customerId = original.customerId;
    copy.email = original.email;
    copy.currency = original.currency;
    copy.createdAt = original.createdAt;
    copy.express = original.express;
    copy.address = original.address;
    copy.items = original.items;
    return copy;
  }
}

import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.BatchMessageListener;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.transaction.KafkaTransactionManager;

/** Spring Kafka's classic container on orders. A batch's outputs are confirmed before its offsets are committed. */
final class SpringOrders implements Peer {
  @Override
  public AutoCloseable start(Job job, Handler handler) {
    return startContainer(job, new OrderListener<>(job, handler, OrderListener.selectCodec(job)));
  }

  private static <O, I> AutoCloseable startContainer(Job job, OrderListener<O, I> listener) {
    var properties = new ContainerProperties(job.Topic());
    if (Boolean.getBoolean("batchListener")) {
      properties.setMessageListener((BatchMessageListener<byte[], O>) records -> {
        records.forEach(listener::onMessage);
        listener.flushOutputs();
      });
    } else {
      properties.setMessageListener(listener);
    }
    var consumerProperties = job.buildProperties();
    if (job.Transactional()) {
      properties.setKafkaAwareTransactionManager(new KafkaTransactionManager<>(listener.producerFactory));
      consumerProperties.put("isolation.level", "read_committed");
    }
    var container = new ConcurrentMessageListenerContainer<byte[], O>(
        new DefaultKafkaConsumerFactory<>(consumerProperties, new ByteArrayDeserializer(), listener.codec), properties);
    container.setConcurrency(Integer.getInteger("concurrency", 1));
    container.start();
    return listener.closeAfter(container::stop);
  }
}

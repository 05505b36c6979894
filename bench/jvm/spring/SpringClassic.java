import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.BatchMessageListener;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.MessageListener;

/** Spring Kafka's classic container, with a plain listener: no @KafkaListener adapter slows it. */
final class SpringClassic implements Peer {
  @Override
  public AutoCloseable start(Job job, Handler handler) {
    var properties = new ContainerProperties(job.Topic());
    if (Boolean.getBoolean("batchListener")) {
      properties.setMessageListener((BatchMessageListener<byte[], byte[]>) rs -> rs.forEach(handler::handle));
    } else {
      properties.setMessageListener((MessageListener<byte[], byte[]>) handler::handle);
    }
    if (Boolean.getBoolean("timedCommits")) {
      properties.setAckMode(ContainerProperties.AckMode.TIME);
      properties.setAckTime(1000);
    }
    var container = new ConcurrentMessageListenerContainer<byte[], byte[]>(
        new DefaultKafkaConsumerFactory<>(job.buildProperties()), properties);
    container.setConcurrency(Integer.getInteger("concurrency", 1));
    container.start();
    return container::stop;
  }
}

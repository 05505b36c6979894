import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.Deserializer;
import org.springframework.kafka.core.DefaultShareConsumerFactory;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.kafka.listener.ShareKafkaMessageListenerContainer;

/** Spring Kafka's share container, with a plain listener: no @KafkaListener adapter slows it. */
final class SpringShare implements Peer {
  @Override
  public AutoCloseable start(Job job, Handler handler) {
    return startContainer(job, (MessageListener<byte[], byte[]>) handler::handle, new ByteArrayDeserializer());
  }

  static <V> AutoCloseable startContainer(Job job, MessageListener<byte[], V> listener, Deserializer<V> deserializer) {
    var properties = new ContainerProperties(job.Topic());
    properties.setGroupId(job.Group());
    properties.setMessageListener(listener);
    if (Boolean.getBoolean("implicitAcks")) {
      properties.setShareAckMode(ContainerProperties.ShareAckMode.IMPLICIT);
    }
    if (Boolean.getBoolean("asyncCommits")) {
      properties.setSyncShareCommits(false);
    }
    var container = new ShareKafkaMessageListenerContainer<byte[], V>(
        new DefaultShareConsumerFactory<>(job.buildProperties(), new ByteArrayDeserializer(), deserializer, false), properties);
    container.setBeanName(job.Group());
    container.setConcurrency(Integer.getInteger("concurrency", 1));
    container.start();
    return container::stop;
  }
}

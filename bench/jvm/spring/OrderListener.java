import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.MessageListener;

/** The listener of the decode and reply workloads. Like @SendTo, it does not wait for a send. It is thread-safe. */
final class OrderListener<O, I> implements MessageListener<byte[], O> {
  final OrderCodec<O, I> codec;
  final DefaultKafkaProducerFactory<byte[], I> producerFactory;

  private final Job job;
  private final Handler handler;
  private final KafkaTemplate<byte[], I> template;
  private final boolean hasOutput;

  OrderListener(Job job, Handler handler, OrderCodec<O, I> codec) {
    this.job = job;
    this.handler = handler;
    this.codec = codec;
    hasOutput = job.Task().equals("reply");
    producerFactory = new DefaultKafkaProducerFactory<>(job.buildProducerProperties(), new ByteArraySerializer(), codec);
    if (job.Transactional()) {
      producerFactory.setTransactionIdPrefix(job.Group() + "-");
    }
    template = new KafkaTemplate<>(producerFactory);
  }

  static OrderCodec<?, ?> selectCodec(Job job) {
    return switch (job.TopicSpec().Format()) {
      case "avro" -> new AvroCodec();
      case "protobuf" -> new ProtobufCodec();
      default -> new JsonCodec();
    };
  }

  @Override
  public void onMessage(ConsumerRecord<byte[], O> r) {
    handler.addDigest(r.partition(), r.offset(), codec.digestOrder(r.value()));
    if (hasOutput) {
      template.send(job.Output(), r.key(), codec.buildInvoice(r.value(), Handler.encodePosition(r.partition(), r.offset())));
    }
  }

  /** Waits for the sends so far, unless a transaction's commit will. */
  void flushOutputs() {
    if (hasOutput && !job.Transactional()) {
      template.flush();
    }
  }

  /** Returns a handle that stops container and then closes the producers. */
  AutoCloseable closeAfter(AutoCloseable container) {
    return () -> {
      container.close();
      flushOutputs();
      producerFactory.destroy();
    };
  }
}

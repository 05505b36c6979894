import java.util.Properties;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;

/** Kafka Streams with exactly_once_v2, which commits every 100 ms, and a thread for each partition, which is its limit. */
final class StreamsTransactions implements Peer {
  @Override
  public AutoCloseable start(Job job, Handler handler) {
    var replier = new SlowReplier(job, handler);
    var topology = new Topology()
        .addSource("orders", new ByteArrayDeserializer(), new ByteArrayDeserializer(), job.Topic())
        .addProcessor("reply", () -> new ContextualProcessor<byte[], byte[], byte[], byte[]>() {
          @Override
          public void process(Record<byte[], byte[]> r) {
            var position = context().recordMetadata().orElseThrow();
            byte[] invoice = replier.handleOrder(position.partition(), position.offset(), r.value());
            context().forward(new Record<>(r.key(), invoice, System.currentTimeMillis()));
          }
        }, "orders")
        .addSink("invoices", job.Output(), new ByteArraySerializer(), new ByteArraySerializer(), "reply");
    var properties = new Properties();
    properties.putAll(job.buildProducerProperties());
    properties.put("application.id", job.Group());
    properties.put("processing.guarantee", "exactly_once_v2");
    properties.put("num.stream.threads", job.From().length);
    var streams = new KafkaStreams(topology, properties);
    streams.setUncaughtExceptionHandler(error -> {
      handler.error = error;
      return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
    });
    streams.start();
    return replier.closeAfter(streams::close);
  }
}

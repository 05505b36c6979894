import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The Java equivalent of slow_reply.go: its handler, and the reader that times its output. It is thread-safe. */
final class SlowReplier {
  private final JsonCodec codec = new JsonCodec();
  private final Handler handler;
  private final KafkaConsumer<byte[], byte[]> consumer;
  private final Thread reader = new Thread(this::readOutput);

  SlowReplier(Job job, Handler handler) {
    this.handler = handler;
    consumer = new KafkaConsumer<>(
        Map.of("bootstrap.servers", String.join(",", job.Seeds()), "isolation.level", "read_committed", "auto.offset.reset", "earliest"),
        new ByteArrayDeserializer(), new ByteArrayDeserializer());
    consumer.assign(consumer.partitionsFor(job.Output()).stream().map(p -> new TopicPartition(p.topic(), p.partition())).toList());
    reader.start();
  }

  /** Returns the invoice of an order. Its record's timestamp must be the time of the return. */
  byte[] handleOrder(int partition, long offset, byte[] value) {
    var order = codec.deserialize(null, value);
    handler.sleepForRecord(partition, offset);
    handler.addDigest(partition, offset, codec.digestOrder(order));
    return codec.serialize(null, codec.buildInvoice(order, Handler.encodePosition(partition, offset)));
  }

  private void readOutput() {
    try (consumer) {
      while (!handler.isWindowClosed) {
        var records = consumer.poll(Duration.ofSeconds(1));
        long now = System.currentTimeMillis();
        records.forEach(r -> handler.addLatency(1_000_000 * (now - r.timestamp())));
      }
    } catch (WakeupException e) {
      // closeAfter has stopped it.
    } catch (RuntimeException e) {
      handler.error = e;
    }
  }

  /** Returns a handle that stops peer and then the reader. */
  AutoCloseable closeAfter(AutoCloseable peer) {
    return () -> {
      peer.close();
      consumer.wakeup();
      reader.join();
    };
  }
}

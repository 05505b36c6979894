import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.util.List;
import org.apache.kafka.clients.consumer.KafkaConsumer;

/** Confluent's Parallel Consumer, in key order. */
final class Parallel implements Peer {
  @Override
  public AutoCloseable start(Job job, Handler handler) {
    var processor = ParallelStreamProcessor.createEosStreamProcessor(buildOptions(job).build());
    processor.subscribe(List.of(job.Topic()));
    processor.poll(polled -> polled.getConsumerRecordsFlattened().forEach(handler::handle));
    return processor::close;
  }

  static ParallelConsumerOptions.ParallelConsumerOptionsBuilder<byte[], byte[]> buildOptions(Job job) {
    var properties = job.buildProperties();
    properties.put("enable.auto.commit", false);
    var options = ParallelConsumerOptions.<byte[], byte[]>builder()
        .consumer(new KafkaConsumer<>(properties))
        .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
        .maxConcurrency(Integer.getInteger("concurrency", job.Handlers()));
    if (Integer.getInteger("batchSize") != null) {
      options.batchSize(Integer.getInteger("batchSize"));
    }
    if (Integer.getInteger("messageBufferSize") != null) {
      options.messageBufferSize(Integer.getInteger("messageBufferSize"));
    }
    return options;
  }
}

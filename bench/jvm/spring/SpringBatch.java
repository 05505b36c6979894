import java.util.HashMap;
import java.util.Properties;
import java.util.concurrent.FutureTask;
import java.util.stream.IntStream;
import org.apache.kafka.common.TopicPartition;
import org.springframework.batch.core.BatchStatus;
import org.springframework.batch.core.job.builder.JobBuilder;
import org.springframework.batch.core.job.parameters.JobParameters;
import org.springframework.batch.core.repository.support.ResourcelessJobRepository;
import org.springframework.batch.core.step.builder.ChunkOrientedStepBuilder;
import org.springframework.batch.infrastructure.item.ExecutionContext;
import org.springframework.batch.infrastructure.item.kafka.KafkaItemReader;

/**
 * A chunk step on KafkaItemReader, which commits to Kafka after each chunk. The job repository is
 * in memory, so no database slows it.
 */
final class SpringBatch implements Peer {
  record Item(int partition, long offset, byte[] value) {}

  /** The reader returns only values, but stores each one's position in this map. */
  static final class Positions extends HashMap<TopicPartition, Long> {
    int partition;
    long offset;

    @Override
    public Long put(TopicPartition key, Long value) {
      partition = key.partition();
      offset = value;
      return super.put(key, value);
    }
  }

  private volatile long limit; // records to read; without one, the job's last poll waits 30 s

  @Override
  public AutoCloseable start(Job job, Handler handler) {
    var partitions = IntStream.range(0, job.From().length).boxed().toList();
    var positions = new Positions();
    partitions.forEach(p -> positions.put(new TopicPartition(job.Topic(), p), job.From()[p]));
    limit = partitions.stream().mapToLong(p -> job.To()[p] - job.From()[p]).sum();
    var properties = new Properties();
    properties.putAll(job.buildProperties());
    var reader = new KafkaItemReader<byte[], byte[]>(properties, job.Topic(), partitions);
    reader.setPartitionOffsets(positions);

    long[] read = {0};
    var repository = new ResourcelessJobRepository();
    var step = new ChunkOrientedStepBuilder<Item, Item>("read", repository, job.Chunk())
        .reader(() -> {
          byte[] value = read[0]++ < limit ? reader.read() : null;
          return value == null ? null : new Item(positions.partition, positions.offset, value);
        })
        .stream(reader)
        .writer(chunk -> chunk.forEach(item -> handler.handle(item.partition(), item.offset(), item.value())))
        .build();
    var parameters = new JobParameters();
    var execution = repository.createJobExecution(
        repository.createJobInstance(job.Group(), parameters), parameters, new ExecutionContext());
    var running = new FutureTask<Void>(() -> {
      new JobBuilder(job.Group(), repository).start(step).build().execute(execution);
      return null;
    });
    new Thread(running).start();
    return () -> {
      limit = 0;
      running.get();
      if (execution.getStatus() != BatchStatus.COMPLETED) {
        throw new IllegalStateException("the job ended with " + execution.getAllFailureExceptions());
      }
    };
  }
}

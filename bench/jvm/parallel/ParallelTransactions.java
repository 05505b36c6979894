import io.confluent.parallelconsumer.ParallelConsumerOptions.CommitMode;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.util.List;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Confluent's Parallel Consumer in key order and transactional mode, which commits every 100 ms. */
final class ParallelTransactions implements Peer {
  @Override
  public AutoCloseable start(Job job, Handler handler) {
    var replier = new SlowReplier(job, handler);
    var properties = job.buildProducerProperties();
    properties.put("transactional.id", job.Group());
    var processor = ParallelStreamProcessor.createEosStreamProcessor(Parallel.buildOptions(job)
        .commitMode(CommitMode.PERIODIC_TRANSACTIONAL_PRODUCER)
        .producer(new KafkaProducer<>(properties, new ByteArraySerializer(), new ByteArraySerializer()))
        .build());
    processor.subscribe(List.of(job.Topic()));
    processor.pollAndProduce(polled -> {
      var r = polled.getSingleConsumerRecord();
      byte[] invoice = replier.handleOrder(r.partition(), r.offset(), r.value());
      return new ProducerRecord<>(job.Output(), null, System.currentTimeMillis(), r.key(), invoice);
    });
    return replier.closeAfter(processor::close);
  }
}

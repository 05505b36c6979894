import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** The Java equivalent of handler.go, without its failures. It is thread-safe. */
final class Handler {
  final long startedAt = System.nanoTime();
  final AtomicLong repeats = new AtomicLong();
  final LongAdder checksum = new LongAdder();
  volatile boolean isWindowClosed;
  volatile Throwable error; // fails the run

  private final Job job;
  private final AtomicLongArray[] handled;
  private long running, busyTime;
  private List<Double> latencies = new ArrayList<>();

  Handler(Job job) {
    this.job = job;
    handled = new AtomicLongArray[job.From().length];
    for (int p = 0; p < handled.length; p++) {
      handled[p] = new AtomicLongArray((int) ((job.To()[p] - job.From()[p]) / 64 + 1));
    }
  }

  static long encodePosition(int partition, long offset) {
    return ((long) partition << 40) + offset;
  }

  static long hashPosition(int partition, long offset) {
    long x = encodePosition(partition, offset) + 0x9e3779b97f4a7c15L;
    x = (x ^ x >>> 30) * 0xbf58476d1ce4e5b9L;
    x = (x ^ x >>> 27) * 0x94d049bb133111ebL;
    return x ^ x >>> 31;
  }

  static long hashToPercentile(int partition, long offset) {
    return Long.remainderUnsigned(hashPosition(partition, offset), 100);
  }

  void handle(ConsumerRecord<byte[], byte[]> r) {
    handle(r.partition(), r.offset(), r.value());
  }

  void handle(int partition, long offset, byte[] value) {
    if (job.Live()) {
      Instant now = Instant.now();
      addLatency(now.getEpochSecond() * 1_000_000_000L + now.getNano() - ByteBuffer.wrap(value).getLong());
    }
    sleepForRecord(partition, offset);
    markHandled(partition, offset);
  }

  void sleepForRecord(int partition, long offset) {
    if (job.HandlerTime() > 0 && !isWindowClosed) {
      long remaining = job.SlowHandlerTime() > 0 && hashToPercentile(partition, offset) == 0 ? job.SlowHandlerTime() : job.HandlerTime();
      updateBusyTime(+1);
      for (long end = System.nanoTime() + remaining; remaining > 0; remaining = end - System.nanoTime()) {
        LockSupport.parkNanos(remaining);
      }
      updateBusyTime(-1);
    }
  }

  void addDigest(int partition, long offset, long digest) {
    if (markHandled(partition, offset)) {
      checksum.add((hashPosition(partition, offset) | 1) * digest);
    }
  }

  synchronized void addLatency(long nanoseconds) {
    latencies.add(nanoseconds / 1e6);
  }

  private boolean markHandled(int partition, long offset) {
    long i = offset - job.From()[partition], bit = 1L << i;
    if ((handled[partition].getAndAccumulate((int) (i >> 6), bit, (a, b) -> a | b) & bit) != 0) {
      repeats.incrementAndGet();
      return false;
    }
    return true;
  }

  synchronized long updateBusyTime(int change) {
    long now = System.nanoTime() - startedAt;
    running += change;
    busyTime -= change * now;
    return busyTime + running * now;
  }

  long countHandled() {
    long n = 0;
    for (AtomicLongArray words : handled) {
      for (int i = 0; i < words.length(); i++) {
        n += Long.bitCount(words.get(i));
      }
    }
    return n;
  }

  synchronized List<Double> takeLatencies() {
    List<Double> taken = latencies;
    latencies = new ArrayList<>();
    return taken;
  }

  List<byte[]> encodeBitsets() {
    List<byte[]> all = new ArrayList<>();
    for (AtomicLongArray words : handled) {
      ByteBuffer bytes = ByteBuffer.allocate(8 * words.length()).order(ByteOrder.LITTLE_ENDIAN);
      for (int i = 0; i < words.length(); i++) {
        bytes.putLong(words.get(i));
      }
      all.add(bytes.array());
    }
    return all;
  }
}

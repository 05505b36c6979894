import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;

/** Implements worker.go's protocol for the Peer named in its argument, one job after another. */
public final class Worker {
  record Request(String Op, Job Job) {}

  public static void main(String[] args) throws Exception {
    PrintStream out = System.out;
    System.setOut(System.err);
    ObjectMapper json = new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
    Peer peer = (Peer) Class.forName(args[0]).getDeclaredConstructor().newInstance();
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
    Handler handler = null;
    AutoCloseable running = null;
    for (String line; (line = in.readLine()) != null; ) {
      Request request = json.readValue(line, Request.class);
      Map<String, Object> reply = new HashMap<>();
      try {
        switch (request.Op()) {
          case "start" -> {
            resetPeakMemory(request.Job());
            handler = new Handler(request.Job());
            running = peer.start(request.Job(), handler);
          }
          case "open" -> handler.takeLatencies();
          case "stop" -> {
            running.close();
            reply.put("Bitsets", handler.encodeBitsets());
          }
          default -> {}
        }
        reply.put("At", System.nanoTime() - handler.startedAt);
        reply.put("Busy", handler.updateBusyTime(0));
        reply.put("JITTime", 1_000_000 * ManagementFactory.getCompilationMXBean().getTotalCompilationTime());
        reply.put("Handled", handler.countHandled());
        reply.put("Repeats", handler.repeats.get());
        reply.put("Checksum", handler.checksum.sum());
        if (handler.error != null) {
          reply.put("Err", handler.error.toString());
        }
        if (request.Op().equals("close")) {
          handler.isWindowClosed = true;
          reply.put("Latencies", handler.takeLatencies());
        }
      } catch (Exception e) {
        e.printStackTrace();
        reply.put("Err", e.toString());
      }
      out.println(json.writeValueAsString(reply));
      out.flush();
    }
    System.exit(0);
  }

  /** Excludes the heap that the full-speed warm-up grew from the peak of a rate-limited job. */
  private static void resetPeakMemory(Job job) throws Exception {
    Path peak = Path.of("/proc/self/clear_refs");
    if ((job.HandlerTime() > 0 || job.Live()) && Files.isWritable(peak)) {
      System.gc();
      Thread.sleep(300); // G1 releases memory in the background
      Files.writeString(peak, "5");
    }
  }
}

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The fields of worker.go's job that Java's peers need. Durations are nanoseconds. */
record Job(List<String> Seeds, String Topic, String Group, long[] From, long[] To,
    int Handlers, int Chunk, long HandlerTime, long SlowHandlerTime, boolean Live,
    String Task, TopicSpec TopicSpec, boolean Transactional, String Output, List<byte[]> Requests) {

  record TopicSpec(String Format) {}

  /** The client's properties: the connection, and every -Dkafka.NAME=VALUE. */
  Map<String, Object> buildProperties() {
    Map<String, Object> all = new HashMap<>(Map.of(
        "bootstrap.servers", String.join(",", Seeds),
        "group.id", Group,
        "key.deserializer", ByteArrayDeserializer.class,
        "value.deserializer", ByteArrayDeserializer.class));
    return addSystemProperties(all, "kafka.");
  }

  /** The producer's properties: the connection, and every -Dproducer.NAME=VALUE. */
  Map<String, Object> buildProducerProperties() {
    return addSystemProperties(new HashMap<>(Map.of("bootstrap.servers", String.join(",", Seeds))), "producer.");
  }

  private static Map<String, Object> addSystemProperties(Map<String, Object> all, String prefix) {
    for (String name : System.getProperties().stringPropertyNames()) {
      if (name.startsWith(prefix)) {
        all.put(name.substring(prefix.length()), System.getProperty(name));
      }
    }
    return all;
  }
}

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Returns once a cluster is ready. Arguments: bootstrap address, broker count and optionally "warm",
 * which sends a transaction through a share group so that all three internal topics exist.
 * It waits indefinitely; scripts/kafka enforces the timeout.
 */
public class Ready {
    public static void main(String[] args) throws Exception {
        String servers = args[0];
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", servers, "default.api.timeout.ms", 600_000))) {
            while (admin.describeCluster().nodes().get().size() < Integer.parseInt(args[1])) {
                Thread.sleep(100);
            }
            if (args.length > 2) {
                warmUp(admin, servers);
            }
        }
    }

    static void warmUp(Admin admin, String servers) throws Exception {
        String name = "warm-up-" + UUID.randomUUID();
        admin.createTopics(List.of(new NewTopic(name, 1, (short) 1))).all().get();
        var earliest = new AlterConfigOp(new ConfigEntry("share.auto.offset.reset", "earliest"), AlterConfigOp.OpType.SET);
        admin.incrementalAlterConfigs(Map.of(new ConfigResource(ConfigResource.Type.GROUP, name), List.of(earliest))).all().get();

        try (var producer = new KafkaProducer<>(Map.of("bootstrap.servers", servers, "transactional.id", name),
                new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>(name, "warm"));
            producer.commitTransaction();
        }
        try (var consumer = new KafkaShareConsumer<>(Map.of("bootstrap.servers", servers, "group.id", name),
                new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(name));
            while (consumer.poll(Duration.ofMillis(200)).isEmpty()) {
                // The group's state is still being set up.
            }
            consumer.commitSync();
        }
        admin.deleteShareGroups(List.of(name)).all().get();
        admin.deleteTopics(List.of(name)).all().get();
    }
}

package inspector_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafka/inspector"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
)

// On Apache Kafka the quota empties a fetch response, which is not the end of the partition.
func TestHasRecordReadsToTheEndUnderAQuota(t *testing.T) {
	t.Parallel()
	for name, clientEngine := range map[string]engine.Engine{"franz-go": engine.Franz{}, "kafka-go": kafkago.Engine{}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.New(t)
			topic, clientID := c.NewTopic(1, "compression.type=uncompressed"), c.Name()
			if c.Fake == nil {
				c.SetClientQuota(clientID, "consumer_byte_rate", 20_000)
			}
			const recordCount = 12
			for range recordCount {
				c.Produce(&kgo.Record{Topic: topic, Value: make([]byte, 20_000)})
			}
			cluster := engine.Cluster{Options: []kgo.Opt{kgo.SeedBrokers(c.Brokers...), kgo.ClientID(clientID)}, Logger: zap.NewNop()}
			connection, err := inspector.NewConnector(clientEngine, cluster)(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer connection.Close()

			offsets, readCount := map[int32]int64{}, 0
			hasHeader := func(headers []record.Header) bool {
				readCount++
				return len(headers) > 0
			}
			if found, err := connection.HasRecord(t.Context(), topic, offsets, hasHeader); found || err != nil || readCount != recordCount {
				t.Fatalf("HasRecord returned %t, %v after %d records", found, err, readCount)
			}
			c.Produce(&kgo.Record{Topic: topic, Headers: []kgo.RecordHeader{{Key: "marker"}}})
			if found, err := connection.HasRecord(t.Context(), topic, offsets, hasHeader); !found || err != nil || readCount != recordCount+1 {
				t.Errorf("the second HasRecord returned %t, %v after %d records in all", found, err, readCount)
			}
		})
	}
}

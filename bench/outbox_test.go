package main

import (
	"context"
	"database/sql"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	watermillkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	watermillsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/sqltest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/outbox"
)

const (
	outboxBacklog = 50_000
	outboxWindow  = 4 * time.Second // after which the rest of the backlog is not waited for

	// The latency is measured with one message in each transaction.
	latencyMessages = 1500
	latencyInterval = 2 * time.Millisecond
)

// outboxPeer is an outbox for one topic.
type outboxPeer struct {
	storePayloads func(context.Context, *sql.Tx, [][]byte) error
	runRelay      func(context.Context) error
}

type openOutboxFunc = func(b *testing.B, pool *sql.DB, brokers []string, topic string) outboxPeer

func newHarkOutbox(b *testing.B, pool *sql.DB, brokers []string, topic string) outboxPeer {
	box := outbox.Postgres(pool)
	requireNoError(b, box.EnsureTables(b.Context()))
	sender := outbox.NewSender(box, listener.Output[[]byte]{Topic: topic, Key: listener.KeyOf(selectPayloadKey, nil)})
	return outboxPeer{
		func(ctx context.Context, tx *sql.Tx, payloads [][]byte) error {
			return sender.SendBatch(ctx, tx, payloads)
		},
		outbox.NewRelay(factory.Config{Brokers: brokers}, box).Run,
	}
}

// newWatermillOutbox is tuned: it reads 1,000 rows instead of 100, and polls as often as
// Hark instead of once a second. It keeps its default of acks=1, while Hark uses acks=all.
//
// A forwarder waits for the broker after each message. So this spreads the keys over
// tableCount tables, whose forwarders share one producer and thus its requests.
func newWatermillOutbox(tableCount int) openOutboxFunc {
	return func(b *testing.B, pool *sql.DB, brokers []string, topic string) outboxPeer {
		publisher, err := watermillkafka.NewPublisher(watermillkafka.PublisherConfig{
			Brokers: brokers,
			Marshaler: watermillkafka.NewWithPartitioningMarshaler(func(_ string, m *message.Message) (string, error) {
				return string(selectPayloadKey(m.Payload)), nil
			}),
		}, watermill.NopLogger{})
		requireNoError(b, err)
		b.Cleanup(func() { publisher.Close() })
		forwarders := make([]*forwarder.Forwarder, tableCount)
		for index := range forwarders {
			forwarders[index] = newForwarder(b, pool, publisher, formatTableName(index))
		}
		return outboxPeer{
			func(_ context.Context, tx *sql.Tx, payloads [][]byte) error {
				return storeWatermillMessages(tx, topic, tableCount, payloads)
			},
			func(ctx context.Context) error {
				var relays errgroup.Group
				for _, relay := range forwarders {
					relays.Go(func() error { return relay.Run(ctx) })
				}
				return relays.Wait()
			},
		}
	}
}

var watermillSchema = watermillsql.DefaultPostgreSQLSchema{SubscribeBatchSize: 1000}

func formatTableName(index int) string { return "outbox" + strconv.Itoa(index) }

func newForwarder(b *testing.B, pool *sql.DB, publisher message.Publisher, table string) *forwarder.Forwarder {
	subscriber, err := watermillsql.NewSubscriber(watermillsql.BeginnerFromStdSQL(pool), watermillsql.SubscriberConfig{
		SchemaAdapter: watermillSchema, OffsetsAdapter: watermillsql.DefaultPostgreSQLOffsetsAdapter{}, PollInterval: 20 * time.Millisecond,
	}, watermill.NopLogger{})
	requireNoError(b, err)
	b.Cleanup(func() { subscriber.Close() })
	requireNoError(b, subscriber.SubscribeInitialize(table))
	relay, err := forwarder.NewForwarder(subscriber, publisher, watermill.NopLogger{}, forwarder.Config{ForwarderTopic: table})
	requireNoError(b, err)
	return relay
}

func storeWatermillMessages(tx *sql.Tx, topic string, tableCount int, payloads [][]byte) error {
	inTransaction, err := watermillsql.NewPublisher(watermillsql.TxFromStdSQL(tx), watermillsql.PublisherConfig{SchemaAdapter: watermillSchema}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	messagesByTable := map[string][]*message.Message{}
	for _, payload := range payloads {
		table := formatTableName(int(crc32.ChecksumIEEE(selectPayloadKey(payload)) % uint32(tableCount)))
		messagesByTable[table] = append(messagesByTable[table], message.NewMessage(watermill.NewUUID(), payload))
	}
	for table, messages := range messagesByTable {
		if err := forwarder.NewPublisher(inTransaction, forwarder.PublisherConfig{ForwarderTopic: table}).Publish(topic, messages...); err != nil {
			return err
		}
	}
	return nil
}

// newPayload returns 200 bytes that start with index in 8 digits, whose last 3 are the key.
func newPayload(index int) []byte            { return fmt.Appendf(nil, "%08d%192s", index, "") }
func selectPayloadKey(payload []byte) []byte { return payload[5:8] }

// BenchmarkOutbox compares Hark's relay with Watermill's SQL forwarder on PostgreSQL: the rate
// at which each relays a backlog, and the time from a commit to a consumer. It needs
// HARK_TEST_BROKERS and HARK_TEST_POSTGRES.
func BenchmarkOutbox(b *testing.B) {
	cluster := kafkatest.NewReal(b)
	for _, peer := range []struct {
		name string
		open openOutboxFunc
	}{{"hark", newHarkOutbox}, {"watermill", newWatermillOutbox(1)}, {"watermill-16-tables", newWatermillOutbox(sqlConcurrency)}} {
		newRun := func(b *testing.B, opts ...kgo.Opt) outboxRun {
			pool, topic := openSQL(b, sqltest.New(b, sqltest.Postgres)), cluster.NewTopic(6)
			return outboxRun{b, peer.open(b, pool, cluster.Brokers, topic), pool, cluster.NewClient(append(opts, kgo.ConsumeTopics(topic))...)}
		}
		b.Run("backlog/"+peer.name, func(b *testing.B) {
			var rate float64
			for b.Loop() {
				// A fetch for each message would compete with a relay that sends them one by one.
				rate += newRun(b, kgo.FetchMinBytes(1<<20), kgo.FetchMaxWait(20*time.Millisecond)).measureRate()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(rate/float64(b.N), "messages/s")
		})
		b.Run("latency/"+peer.name, func(b *testing.B) {
			var latencies []time.Duration
			for b.Loop() {
				latencies = append(latencies, newRun(b).measureLatencies()...)
			}
			slices.Sort(latencies)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(latencies[len(latencies)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(latencies[len(latencies)*99/100].Seconds()*1000, "p99-ms")
		})
	}
}

// outboxRun is one peer on one topic, which consumer reads.
type outboxRun struct {
	b        *testing.B
	peer     outboxPeer
	pool     *sql.DB
	consumer *kgo.Client
}

func (run outboxRun) commitMessage(index int) error {
	payloads := [][]byte{newPayload(index)}
	return runSQLTransaction(run.b.Context(), run.pool, func(tx *sql.Tx) error { return run.peer.storePayloads(run.b.Context(), tx, payloads) })
}

// startRelay starts the relay, and waits until it has published one message.
func (run outboxRun) startRelay() (stop func()) {
	ctx, cancel := context.WithCancel(run.b.Context())
	var relay errgroup.Group
	relay.Go(func() error { return run.peer.runRelay(ctx) })
	requireNoError(run.b, run.commitMessage(0))
	run.receiveMessages(1, kafkatest.WaitTimeout)
	return func() {
		cancel()
		requireNoError(run.b, relay.Wait())
	}
}

// receiveMessages returns when each index below messageCount arrived, and how many did
// within timeout. It fails at a duplicate.
func (run outboxRun) receiveMessages(messageCount int, timeout time.Duration) (receivedAt []time.Time, receivedCount int) {
	ctx, cancel := context.WithTimeout(run.b.Context(), timeout)
	defer cancel()
	receivedAt = make([]time.Time, messageCount)
	for receivedCount < messageCount && ctx.Err() == nil {
		fetches := run.consumer.PollFetches(ctx)
		now := time.Now()
		for r := range fetches.RecordsAll() {
			index, err := strconv.Atoi(string(r.Value[:8]))
			if err != nil || index >= messageCount || !receivedAt[index].IsZero() {
				run.b.Fatalf("message %q is unexpected or a duplicate", r.Value[:8])
			}
			receivedAt[index] = now
			receivedCount++
		}
	}
	return receivedAt, receivedCount
}

// measureRate commits a backlog at once, and returns how many of its messages arrive in a second.
func (run outboxRun) measureRate() float64 {
	defer run.startRelay()()
	payloads := make([][]byte, outboxBacklog)
	for index := range payloads {
		payloads[index] = newPayload(index)
	}
	requireNoError(run.b, runSQLTransaction(run.b.Context(), run.pool, func(tx *sql.Tx) error {
		for chunk := range slices.Chunk(payloads, 500) {
			if err := run.peer.storePayloads(run.b.Context(), tx, chunk); err != nil {
				return err
			}
		}
		return nil
	}))
	startedAt := time.Now()
	_, receivedCount := run.receiveMessages(outboxBacklog, outboxWindow)
	return float64(receivedCount) / time.Since(startedAt).Seconds()
}

func (run outboxRun) measureLatencies() []time.Duration {
	defer run.startRelay()()
	committedAt := make([]time.Time, latencyMessages)
	var sender errgroup.Group
	sender.Go(func() error {
		ticker := time.NewTicker(latencyInterval)
		defer ticker.Stop()
		for index := range committedAt {
			<-ticker.C
			if err := run.commitMessage(index); err != nil {
				return err
			}
			committedAt[index] = time.Now()
		}
		return nil
	})
	receivedAt, receivedCount := run.receiveMessages(latencyMessages, kafkatest.WaitTimeout)
	requireNoError(run.b, sender.Wait())
	if receivedCount < latencyMessages {
		run.b.Fatalf("%d of %d messages arrived", receivedCount, latencyMessages)
	}
	latencies := make([]time.Duration, latencyMessages)
	for index := range latencies {
		latencies[index] = receivedAt[index].Sub(committedAt[index])
	}
	return latencies
}

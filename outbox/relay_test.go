package outbox

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/internal/sqltest"
	"github.com/hark-go/hark/listener"
)

func TestOneRelayIsActiveAndHandsOverAtShutdown(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		first, second := f.newRelay(f.box), f.newRelay(New(f.db.OpenPool(f.db.Address)))
		stopFirst := f.startRelay(first)
		kafkatest.WaitUntil(f.t, "the first relay is active", func() bool { return first.Status().IsActive })
		if err := first.Run(f.t.Context()); !errors.Is(err, listener.ErrRunning) {
			f.t.Errorf("a second Run returned %v, expected ErrRunning", err)
		}
		stopSecond := f.startRelay(second)
		f.commitNumbers(0, 100)
		f.waitUntilEmpty()
		stopFirst()
		f.commitNumbers(100, 130)
		f.waitUntilEmpty()
		stopSecond()
		if a, b := first.Status(), second.Status(); a.PublishedCount != 100 || b.PublishedCount != 30 || a.IsActive {
			f.t.Errorf("statuses are %+v and %+v, expected 100 and 30 published", a, b)
		}
		f.startRelay(first)
		f.commitNumbers(130, 131)
		f.assertNumbers(131)
	})
}

func TestRelayWithoutLeaseReadsNothing(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		relay := f.newRelay(f.box)
		f.startRelay(relay)
		kafkatest.WaitUntil(f.t, "the relay is active", func() bool { return relay.Status().IsActive })
		extendOtherLease := func() {
			f.db.Execute(`UPDATE hark_outbox_lease SET owner = 'other', expires_at = ` + f.db.Pool.Syntax().NowMillis + ` + 7000`)
		}
		extendOtherLease()
		f.commitNumbers(0, 10)
		kafkatest.WaitUntil(f.t, "the relay stands by and reports the backlog", func() bool {
			extendOtherLease()
			status := relay.Status()
			return !status.IsActive && status.Backlog == 10 && status.OldestAge > 0
		})
		if recordCount := f.CountRecords(f.topic); recordCount > 0 {
			f.t.Errorf("the fenced relay published %d messages", recordCount)
		}
	}, sqltest.SQLite, sqltest.Pgx)
}

func TestLeaseEndsBeforeItExpiresInDatabase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		schema, _ := newSchema(sqldialect.PostgresSyntax, "", "outbox")
		failsAt := time.Now().Add(10*renewInterval + time.Millisecond)
		l, err := acquireLease(t.Context(), &store{schema: schema, executeStatement: func(ctx context.Context, s sqldialect.Statement) error {
			if time.Now().After(failsAt) {
				<-ctx.Done()
				return ctx.Err()
			}
			return s.ReadRow(successRow{})
		}})
		if err != nil {
			t.Fatal(err)
		}
		defer l.release()
		<-l.ctx.Done()
		if elapsed := time.Since(failsAt); !l.hasEnded() || elapsed < leaseValidity-renewInterval || elapsed >= leaseDuration-time.Second/2 {
			t.Errorf("the lease ended %v after its last renewal, expected %v", elapsed, leaseValidity)
		}
	})
}

type successRow struct{}

func (successRow) Scan(destinations ...any) error {
	*destinations[0].(*int) = 1
	return nil
}

func TestRefusedMessageIsSetAsideAndRequeued(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		oversized := make([]byte, 200_000)
		_, _ = rand.Read(oversized)
		f.commitNumbers(0, 20)
		f.commitTransaction(func(ctx context.Context, tx any) error {
			return NewSender(f.box, listener.Output[[]byte]{Topic: f.topic}).Send(ctx, tx, oversized, listener.WithKey([]byte("3")))
		})
		f.commitNumbers(20, 40)
		refusals := make(chan Refusal, 10)
		relay := f.newRelay(f.box, OnRefused(func(r Refusal) { refusals <- r }))
		stop := f.startRelay(relay)
		refusal := kafkatest.ReceiveValue(f.t, "a refusal", refusals)
		if !errors.Is(refusal.Err, listener.ErrTooLarge) || refusal.Topic != f.topic {
			f.t.Errorf("refusal is %+v, expected ErrTooLarge", refusal)
		}
		f.assertNumbers(40)
		kafkatest.WaitUntil(f.t, "the status has the refused message", func() bool { return relay.Status().RefusedCount == 1 })
		stop()

		f.SetTopicConfig(f.topic, "max.message.bytes=1000000")
		if messageCount, err := f.box.RequeueRefused(f.t.Context()); messageCount != 1 || err != nil {
			f.t.Fatalf("RequeueRefused returned %d and %v, expected 1", messageCount, err)
		}
		f.startRelay(relay)
		for _, r := range f.Read(f.topic, 41) {
			if (len(r.Value) == len(oversized)) != (findHeader(r, IDHeader) == refusal.MessageID) {
				f.t.Errorf("a record of %d bytes has ID %s, and the refusal %s", len(r.Value), findHeader(r, IDHeader), refusal.MessageID)
			}
		}
		if rowCount := f.db.QueryInt(`SELECT count(*) FROM hark_outbox_refused`); rowCount+len(refusals) > 0 {
			f.t.Errorf("%d rows are still set aside, and there are %d more refusals", rowCount, len(refusals))
		}
	})
}

func TestMalformedRowsAreSetAside(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		f.requireNoError(f.box.EnsureTables(f.t.Context()))
		f.db.Execute(`INSERT INTO hark_outbox (created_at, message_id, topic, headers) VALUES (0, 'a', $1, $2), (0, 'b', '', $3)`, f.topic, []byte{0x7e}, []byte{0})
		f.commitNumbers(0, 5)
		f.startRelay(f.newRelay(f.box))
		f.assertNumbers(5)
		if rowCount := f.db.QueryInt(`SELECT count(*) FROM hark_outbox_refused`); rowCount != 2 {
			f.t.Errorf("%d rows are set aside, expected 2", rowCount)
		}
	}, sqltest.SQLite, sqltest.Pgx)
}

func TestMissingTopicKeepsItsMessagesAndBlocksNoOther(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		existingTopic, missingTopic := f.topic, f.Name()
		f.topic, f.sender.output.Topic = missingTopic, missingTopic
		f.commitNumbers(0, 2*maxReadMessages+1)
		f.sender.output.Topic = existingTopic
		f.commitNumbers(0, 10)
		relay := f.newRelay(f.box)
		f.startRelay(relay)
		f.Read(existingTopic, 10)
		kafkatest.WaitUntil(f.t, "the status has the error", func() bool { return relay.Status().Err != nil })
		f.CreateTopic(missingTopic, 2)
		f.assertNumbers(2*maxReadMessages + 1)
		kafkatest.WaitUntil(f.t, "the error is cleared", func() bool { return relay.Status().Err == nil })
	}, sqltest.SQLite, sqltest.Pgx)
}

func TestReadIsBoundedInBytes(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		large := make([]byte, maxReadBytes/2+1)
		f.commitTransaction(func(ctx context.Context, tx any) error {
			return NewSender(f.box, listener.Output[[]byte]{Topic: f.topic}).SendBatch(ctx, tx, [][]byte{large, large, {1}})
		})
		relay := f.newRelay(f.box)
		l, err := acquireLease(f.t.Context(), relay.store)
		f.requireNoError(err)
		defer l.release()
		batches, isFull, err := newForwarder(relay, l).readBatches(f.t.Context())
		f.requireNoError(err)
		if messageCount := len(batches[f.topic].writes); messageCount != 2 || !isFull {
			f.t.Errorf("read %d messages with isFull %t, expected a full read of 2", messageCount, isFull)
		}
	}, sqltest.SQLite, sqltest.Pgx)
}

func TestConnectionFailuresLoseAndReorderNothing(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		const rounds, messagesPerRound = 6, 300
		network := kafkatest.NewNetwork(f.t)
		f.startRelay(NewRelay(factory.Config{Brokers: f.Brokers, Logger: zap.NewNop(), Options: []kgo.Opt{kgo.Dialer(network.Dial)}}, f.box))
		for round := range rounds {
			f.db.Pool = f.db.OpenPool(f.db.Address) // its connections are not terminated yet
			network.Stall()
			f.commitNumbers(round*messagesPerRound, (round+1)*messagesPerRound)
			network.Restore()
			f.Read(f.topic, round*messagesPerRound+1)
			network.CloseConnections()
			if f.db.TerminateConnections() == 0 {
				f.t.Error("no connection was terminated")
			}
		}
		f.assertNumbers(rounds * messagesPerRound)
	}, sqltest.Postgres, sqltest.Pgx)
}

// processConfig is the configuration of runRelayProcess.
type processConfig struct {
	Brokers  []string
	Database sqltest.Address
}

// runRelayProcess publishes its first read, and blocks before it would delete it.
func runRelayProcess(config processConfig) error {
	pool, err := config.Database.Open()
	if err != nil {
		return err
	}
	relay := NewRelay(factory.Config{Brokers: config.Brokers, Logger: zap.NewNop()}, New(pool))
	relay.store.executeStatement = func(ctx context.Context, s sqldialect.Statement) error {
		if s.Text == relay.store.schema.deleteMessages {
			time.Sleep(time.Hour)
		}
		return pool.Execute(ctx, s)
	}
	return relay.Run(context.Background())
}

func TestStandbyTakesOverFromKilledRelay(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		f.commitNumbers(0, 100)
		kill := sqltest.StartProcess(f.t, processConfig{f.Brokers, f.db.Address})
		f.Read(f.topic, 100)
		standby := f.newRelay(f.box)
		f.startRelay(standby)
		f.commitNumbers(100, 200)
		kill()
		killedAt := time.Now()
		kafkatest.WaitUntil(f.t, "the standby is active", func() bool { return standby.Status().IsActive })
		f.t.Logf("the takeover took %v", time.Since(killedAt))
		if repeatCount := f.assertNumbers(200); repeatCount < 100 {
			f.t.Errorf("%d messages were repeated with their IDs, expected the 100 that were not deleted", repeatCount)
		}
	}, sqltest.SQLite, sqltest.Pgx)
}

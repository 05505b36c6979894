package inbox

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/sqltest"
	"github.com/hark-go/hark/listener"
)

var errHandler = errors.New("the handler failed")

func TestFailedAndSnoozedAttemptsAreRolledBack(t *testing.T) {
	runOnListenerTypes(t, func(f *fixture) {
		const recordCount = 40
		f.FillTopic(f.member.Topic, recordCount)
		var attempted sync.Map
		f.startListener(f.newHandler(New(f.pool), f.member.IsBatch, func(_ context.Context, r *numberRecord) error {
			switch _, isRepeat := attempted.LoadOrStore(r.Value, true); {
			case r.Value == 5:
				return ack.Permanent(errHandler)
			case isRepeat:
			case r.Value == 11:
				return errHandler
			case r.Value == 17:
				panic(errHandler)
			case r.Value == 23:
				return ack.Snooze(time.Millisecond)
			}
			return nil
		}))
		f.waitUntilConsumed()
		kafkatest.WaitUntil(f.t, "all valid records are written", func() bool { return f.countDistinct() >= recordCount-1 })
		f.assertRows(recordCount-1, recordCount-1)
		if markCount := f.db.QueryInt(`SELECT count(*) FROM hark_inbox`); markCount != recordCount-1 {
			f.t.Errorf("%d marks, expected %d", markCount, recordCount-1)
		}
		if values := kafkatest.Values(f.Read(f.member.Topic+"-dlt", 1)); len(values) != 1 || values[0] != "5" {
			f.t.Errorf("dead letters are %q, expected only 5", values)
		}
	})
}

func TestRewoundGroupRepeatsNothingAndOtherGroupIsIndependent(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := newFixture(t, db, 2)
		f.FillTopic(f.member.Topic, 30)
		f.consumeTopic(f.newHandler(New(f.pool), false, nil))
		f.rewindGroup()
		f.Produce(kafkatest.NewRecords(f.member.Topic, "30", "31")...)
		f.consumeTopic(f.newHandler(New(f.pool), true, nil))
		f.assertRows(32, 32)

		f.member.Group = f.NewGroup()
		f.consumeTopic(f.newHandler(New(f.pool), true, nil))
		f.assertRows(64, 32)
	})
}

func TestRetryAndReplayShareTheMarkOfTheirRecord(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := newFixture(t, db, 1)
		topic := f.member.Topic
		f.FillTopic(topic, 1)
		stop := f.startListener(f.newHandler(New(f.pool), false, func(_ context.Context, r *numberRecord) error {
			if r.Topic == topic {
				return ack.RetryAfter(errHandler, 0)
			}
			return nil
		}), listener.RetryTopics(time.Millisecond))
		kafkatest.WaitUntil(t, "the retry is handled", func() bool { return f.countDistinct() == 1 })
		f.waitUntilConsumed()
		stop()

		var retryHeaders []listener.Header
		for _, header := range f.Read(topic+"-retry", 1)[0].Headers {
			retryHeaders = append(retryHeaders, header)
		}
		origin, _, _ := deadletter.ReadHeaders(retryHeaders)
		replay := &kgo.Record{Topic: topic, Value: []byte("0")}
		replay.Headers = append(replay.Headers, deadletter.AddReplayHeader(deadletter.DeadLetter{Value: replay.Value}, origin)[0])
		f.Produce(replay)
		f.rewindGroup()
		f.consumeTopic(f.newHandler(New(f.pool), false, nil))
		f.assertRows(1, 1)
	}, sqltest.SQLite, sqltest.Pgx)
}

func TestRecreatedTopicIsHandledAndMissingTopicIDRepeatsNothing(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := newFixture(t, db, 1)
		topic, timestamp := f.member.Topic, time.Now()
		produceNumbers := func(values ...string) {
			records := kafkatest.NewRecords(topic, values...)
			for _, r := range records {
				r.Timestamp = timestamp
			}
			f.requireNoError(f.NewClient().ProduceSync(t.Context(), records...).FirstErr())
		}
		consumeFromStart := func() {
			f.rewindGroup()
			f.consumeTopic(f.newHandler(New(f.pool), true, nil))
		}
		produceNumbers("0", "1")
		consumeFromStart()

		f.clientOptions = []kgo.Opt{kgo.Dialer(f.MaskTopicIDs(topic).Dial)}
		consumeFromStart()
		f.assertRows(2, 2)

		f.clientOptions = nil
		f.DeleteTopic(topic)
		f.CreateTopic(topic, 1)
		produceNumbers("2", "3")
		consumeFromStart()
		consumeFromStart()
		f.assertRows(4, 4)
	}, sqltest.SQLite, sqltest.Postgres)
}

// With one attempt, a failure that is not an outage would leave a dead letter and a missing row.
func TestConnectionFailuresRepeatAndLoseNothing(t *testing.T) {
	runOnListenerTypes(t, func(f *fixture) {
		const rounds, recordsPerRound = 3, 40
		network := kafkatest.NewNetwork(f.t)
		f.clientOptions = []kgo.Opt{kgo.Dialer(network.Dial)}
		box := New(f.pool)
		f.requireNoError(box.EnsureTables(f.t.Context()))
		f.db.LostCommitCount.Store(3)
		f.FillTopic(f.member.Topic, rounds*recordsPerRound)

		var faulted sync.Map
		arrivals, departures := make(chan struct{}), make(chan struct{})
		f.startListener(f.newHandler(box, f.member.IsBatch, func(_ context.Context, r *numberRecord) error {
			if _, isRepeat := faulted.LoadOrStore(r.Value, true); !isRepeat && r.Value%recordsPerRound == 20 {
				arrivals <- struct{}{}
				<-departures
			}
			return nil
		}), listener.Attempts(1), listener.OnEvent(func(e listener.Event) {
			if e.Kind == listener.DeadLettered {
				f.t.Errorf("%v was dead-lettered: %v", e.Record, e.Err)
			}
		}))
		terminatedCount := 0
		for round := range rounds {
			kafkatest.ReceiveValue(f.t, "a handler in its transaction", arrivals)
			if round == 1 {
				network.CloseConnections() // a share group's locks are lost
			} else {
				terminatedCount += f.db.TerminateConnections()
			}
			departures <- struct{}{}
		}
		f.waitUntilConsumed()
		kafkatest.WaitUntil(f.t, "all records are written", func() bool { return f.countDistinct() == rounds*recordsPerRound || f.t.Failed() })
		f.assertRows(rounds*recordsPerRound, rounds*recordsPerRound)
		if remaining := f.db.LostCommitCount.Load(); remaining != 0 || terminatedCount == 0 {
			f.t.Errorf("%d commits were not lost, and %d connections were terminated", remaining, terminatedCount)
		}
	}, sqltest.Postgres, sqltest.Pgx)
}

// processConfig is the configuration of runMemberProcess.
type processConfig struct {
	memberConfig
	HandledLimit int64
}

// runMemberProcess handles HandledLimit records, and then blocks its handlers inside their transactions.
func runMemberProcess(config processConfig) error {
	pool, err := config.Database.Open()
	if err != nil {
		return err
	}
	var handledCount atomic.Int64
	c, err := config.buildContainer(nil, numberWriter{pool}.newHandler(New(pool), config.IsBatch, func(context.Context, *numberRecord) error {
		if handledCount.Add(1) > config.HandledLimit {
			time.Sleep(time.Hour)
		}
		return nil
	}))
	if err != nil {
		return err
	}
	return c.Run(context.Background())
}

func TestKilledProcessRepeatsAndLosesNothing(t *testing.T) {
	runOnListenerTypes(t, func(f *fixture) {
		const recordCount = 400
		if f.member.IsShare {
			f.SetLockDuration(f.member.Group, 2*time.Second)
			f.SetGroupConfig(f.member.Group, "share.session.timeout.ms="+shareSessionMillis)
		}
		f.FillTopic(f.member.Topic, recordCount)
		for range 2 {
			before := f.countDistinct()
			kill := sqltest.StartProcess(f.t, processConfig{f.member, 120})
			kafkatest.WaitUntil(f.t, "the process has committed", func() bool { return f.countDistinct() >= before+30 })
			kill()
		}
		f.startListener(f.newHandler(New(f.pool), f.member.IsBatch, nil))
		f.waitUntilConsumed()
		kafkatest.WaitUntil(f.t, "all records are written", func() bool { return f.countDistinct() == recordCount })
		f.assertRows(recordCount, recordCount)
	}, sqltest.SQLite, sqltest.Pgx)
}

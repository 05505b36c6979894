package inbox

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/dispatch"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/sqltest"
	"github.com/hark-go/hark/listener"
)

var fastPruning = PruneInterval(50 * time.Millisecond)

func (f *fixture) countMarks() int { return f.db.QueryInt(`SELECT count(*) FROM hark_inbox`) }

func (f *fixture) waitForMarkCount(expected int) {
	f.t.Helper()
	kafkatest.WaitUntil(f.t, strconv.Itoa(expected)+" marks remain", func() bool { return f.countMarks() == expected })
}

// assertMarksRemain waits for more rounds of pruning than any mark needs to be deleted.
func (f *fixture) assertMarksRemain(expected int) {
	f.t.Helper()
	dueTimes := map[int]bool{}
	kafkatest.WaitUntil(f.t, "several rounds of pruning", func() bool {
		dueTimes[f.db.QueryInt(`SELECT coalesce(max(due_at), 0) FROM hark_inbox_pruning`)] = true
		return len(dueTimes) > 7
	})
	if actual := f.countMarks(); actual != expected {
		f.t.Fatalf("%d marks remain, expected %d", actual, expected)
	}
}

// deleteRecords does what retention would, to all records of topic.
func (f *fixture) deleteRecords(topic string) {
	f.t.Helper()
	var offsets kadm.Offsets
	for partition, endOffset := range f.EndOffsets(topic) {
		offsets.AddOffset(topic, partition, endOffset, -1)
	}
	responses, err := f.Admin.DeleteRecords(f.t.Context(), offsets)
	f.requireNoError(err)
	f.requireNoError(responses.Error())
}

func (f *fixture) produceKeyedNumbers(count int) (records []*kgo.Record) {
	for number := range count {
		records = append(records, &kgo.Record{Topic: f.member.Topic, Key: []byte(strconv.Itoa(number)), Value: []byte(strconv.Itoa(number))})
	}
	f.Produce(records...)
	return records
}

func TestMarksRemainWhileKafkaHoldsAnyCopy(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := newFixture(t, db, 1)
		topic := f.member.Topic
		records := f.produceKeyedNumbers(10)
		// Odd numbers have a message ID. Record 9 panics, and so has a dead letter but no mark.
		box := New(f.pool, fastPruning, MessageID(func(r *listener.Raw) string {
			if string(r.Key) == "9" {
				panic("invalid key")
			}
			return map[bool]string{true: string(r.Key)}[r.Key[0]%2 == 1]
		}))
		f.startListener(f.newHandler(box, false, nil), listener.Attempts(1))
		f.waitUntilConsumed()
		f.assertMarksRemain(9)

		// These are the copies that a second member would write, if it failed the same records.
		writeCopy := func(destination string, r *kgo.Record, transform func(deadletter.DeadLetter) []deadletter.DeadLetter) {
			headers := deadletter.AddRetryOrigin(nil, deadletter.Origin{Topic: topic, Offset: r.Offset, Timestamp: r.Timestamp})
			for _, content := range transform(deadletter.DeadLetter{Key: r.Key, Value: r.Value, Headers: headers}) {
				stored := &kgo.Record{Topic: destination, Key: content.Key, Value: content.Value}
				for _, header := range content.Headers {
					stored.Headers = append(stored.Headers, header)
				}
				f.Produce(stored)
			}
		}
		keepWhole := func(c deadletter.DeadLetter) []deadletter.DeadLetter { return []deadletter.DeadLetter{c} }
		f.CreateTopic(topic+"-retry-500", 1)
		writeCopy(topic+"-retry-500", records[0], keepWhole)
		writeCopy(topic+"-dlt", records[2], keepWhole)
		writeCopy(topic+"-dlt", records[1], func(c deadletter.DeadLetter) []deadletter.DeadLetter { return keepWhole(deadletter.ReplaceKey(c)) })
		writeCopy(topic+"-dlt", records[3], func(c deadletter.DeadLetter) []deadletter.DeadLetter { return deadletter.Split(c, 100) })

		f.deleteRecords(topic)
		f.waitForMarkCount(4)
		f.assertMarksRemain(4)
		f.deleteRecords(topic + "-dlt")
		f.waitForMarkCount(1)
		f.deleteRecords(topic + "-retry-500")
		f.waitForMarkCount(0)
	})
}

func TestMarkRemainsWhileDelayQueueHoldsCopy(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqltest.New(t, sqltest.SQLite), 1)
	f.FillTopic(f.member.Topic, 3)
	box := New(f.pool, fastPruning)
	f.consumeTopic(f.newHandler(box, false, func(_ context.Context, r *numberRecord) error {
		if r.Value == 1 {
			return ack.Snooze(time.Hour)
		}
		return nil
	}))
	f.Read(delay.TopicName(f.member.Group, f.member.Topic), 1)
	f.rewindGroup()
	f.startListener(f.newHandler(box, false, nil))
	f.waitForMarkCount(3)
	f.deleteRecords(f.member.Topic)
	f.waitForMarkCount(1)
	f.assertMarksRemain(1)
}

func TestMarkRemainsWhileDelayQueueHoldsRetry(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqltest.New(t, sqltest.SQLite), 1)
	topic, retryTopic := f.member.Topic, f.member.Topic+"-retry"
	f.FillTopic(topic, 2)
	box := New(f.pool, fastPruning)
	stop := f.startListener(f.newHandler(box, false, func(_ context.Context, r *numberRecord) error {
		switch {
		case r.Value == 0:
			return nil
		case r.Topic == topic:
			return ack.RetryAfter(errHandler, 0)
		}
		return ack.Snooze(time.Hour)
	}), listener.RetryTopics(time.Millisecond))
	f.Read(delay.TopicName(f.member.Group, topic), 1)
	stop()
	f.rewindGroup()
	f.startListener(f.newHandler(box, false, nil))
	f.waitForMarkCount(2)
	f.deleteRecords(retryTopic)
	f.deleteRecords(topic)
	f.waitForMarkCount(1)
	f.assertMarksRemain(1)
}

func TestMarksOfCompactedRecordsAreDeleted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqltest.New(t, sqltest.SQLite), 1)
	f.produceKeyedNumbers(3)
	f.produceKeyedNumbers(3)
	box := New(f.pool, fastPruning)
	f.consumeTopic(f.newHandler(box, false, nil))
	f.CompactTopic(f.member.Topic)

	// A history in which a week has passed.
	encoded := "["
	for range compactedScanPeriod - 1 {
		encoded += `{"takenAt":1,"endOffsets":[6]},`
	}
	encoded += `{"takenAt":` + strconv.FormatInt(time.Now().UnixMilli(), 10) + `,"endOffsets":[6]}]`
	f.db.Execute(`REPLACE INTO hark_inbox_pruning VALUES ($1, $2, 0, 0, $3)`, f.member.Group, f.member.Topic, encoded)
	f.startListener(f.newHandler(box, false, nil))
	f.waitForMarkCount(3)
	f.assertMarksRemain(3)
}

func TestMaxAgeDeletesMarksOfHeldRecords(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := newFixture(t, db, 1)
		f.FillTopic(f.member.Topic, 5)
		f.startListener(f.newHandler(New(f.pool, fastPruning, MaxAge(time.Hour)), true, nil))
		f.waitUntilConsumed()
		f.assertMarksRemain(5)
		db.Execute(`UPDATE hark_inbox SET marked_at = marked_at - 3600000 WHERE mark NOT LIKE '0/4/%'`)
		f.waitForMarkCount(1)
	}, sqltest.SQLite, sqltest.Pgx)
}

func TestSweepCoversEveryPageAndDelaysTheNext(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		const markCount = 2*sweepPageSize + 2
		f, box := newDatabaseFixture(t, db), New(db.Pool, MaxAge(time.Hour))
		p := &pruner{
			config: &dispatch.Config{}, settings: box.settings, schema: box.schema, identifier: &identifier{group: "g"},
			executeStatement: db.Pool.Execute, ensureTables: box.EnsureTables,
		}
		f.requireNoError(box.EnsureTables(t.Context()))
		db.Execute(fmt.Sprintf(`WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < %d)
			INSERT INTO hark_inbox SELECT %d, CAST(id AS TEXT), 0, id %% 2 * %d FROM ids`, markCount, p.identifier.loadScopes("t").byPosition, time.Now().UnixMilli()))
		f.requireNoError(p.pruneTopic(t.Context(), "t"))
		if count, oldest := db.QueryInt(`SELECT count(*) FROM hark_inbox`), db.QueryInt(`SELECT min(marked_at) FROM hark_inbox`); count != markCount/2 || oldest == 0 {
			t.Errorf("%d marks remain, the oldest from %d; expected the %d recent ones", count, oldest, markCount/2)
		}
		if delay := db.QueryInt(`SELECT sweep_at - due_at + 3600000 FROM hark_inbox_pruning`); delay < 1000 || delay > 60_000 {
			t.Errorf("the next sweep is after %d ms, expected about 1000", delay)
		}

		db.Execute(`UPDATE hark_inbox SET marked_at = 0; UPDATE hark_inbox_pruning SET due_at = 0, sweep_at = sweep_at + 3600000`)
		f.requireNoError(p.pruneTopic(t.Context(), "t"))
		if count := db.QueryInt(`SELECT count(*) FROM hark_inbox`); count != markCount/2 {
			t.Errorf("%d marks remain after a round in which no sweep was due, expected %d", count, markCount/2)
		}
	})
}

// A mark is written at some time after its record, which is never before the record is in the log.
func TestCutoffsNeverPassHeldRecordAndHistoryIsBounded(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		retention := []int64{3, 40, 700}[seed%3] // in rounds
		var h history
		var writtenAt [2][]int64 // by partition and offset
		bounds := source.LogBounds{StartOffsets: make([]int64, 2)}
		for now := int64(1); now < 2500; now++ {
			bounds.EndOffsets = make([]int64, 2)
			oldestHeld := now
			for partition := range writtenAt {
				start := &bounds.StartOffsets[partition]
				for random.IntN(4) > 0 && int(*start) < len(writtenAt[partition]) && writtenAt[partition][*start] < now-retention {
					*start++
				}
				if int(*start) < len(writtenAt[partition]) {
					oldestHeld = min(oldestHeld, writtenAt[partition][*start])
				}
				bounds.EndOffsets[partition] = int64(len(writtenAt[partition]))
				if random.IntN(2) == 0 {
					writtenAt[partition] = append(writtenAt[partition], now)
				}
			}
			c := h.computeCutoffs()
			if c.byPosition > oldestHeld || c.byMessageID > max(c.byPosition-retention+20, 20) || c.byMessageID < now-2*retention-100 || len(h) > maxSnapshots {
				t.Fatalf("seed %d, round %d: cutoffs are %+v with %d snapshots, and a record of round %d is held", seed, now, c, len(h), oldestHeld)
			}
			h = h.addSnapshot(now, bounds, false)
		}
	}
}

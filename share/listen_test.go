package share_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestHandlesEveryRecordOnceWithoutWarnings(t *testing.T) {
	r := newFixture(t, 6)
	r.FillTopic(r.topic, 20_000)
	var handled valueCounter
	m := r.runMember(handled.newHandler())
	r.waitForZeroLag()
	m.stopAndWait()

	handled.assertEachOnce(t, 20_000)
	if totals := m.Status().Totals; totals.Accepted != 20_000 || totals.Redelivered != 0 || totals.FailedAcks != 0 {
		t.Errorf("totals: %+v", totals)
	}
	if warnings := m.logs.FilterLevelExact(zap.WarnLevel).All(); len(warnings) > 0 {
		t.Errorf("warnings: %v", warnings)
	}
	if r.TopicExists(r.topic + "-dlt") {
		t.Error("a dead-letter topic was created with nothing to put in it")
	}
}

func TestReadsEveryCodec(t *testing.T) {
	r := newFixture(t, 1)
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for i, codec := range codecs {
		var values []string
		for j := range 50 {
			values = append(values, fmt.Sprint(i, j, strings.Repeat("x", 500)))
		}
		assertNoError(t, r.NewClient(kgo.ProducerBatchCompression(codec)).ProduceSync(t.Context(), kafkatest.NewRecords(r.topic, values...)...).FirstErr())
	}
	used := map[uint8]bool{}
	for _, stored := range r.Read(r.topic, 250) {
		used[stored.Attrs.CompressionType()] = true
	}
	if len(used) != len(codecs) {
		t.Fatalf("the log has the codecs %v", used)
	}
	var handled valueCounter
	r.runMember(handled.newHandler())
	r.waitForZeroLag()
	handled.assertEachOnce(t, 250)
}

func TestRecordFieldsArePreserved(t *testing.T) {
	r := newFixture(t, 1)
	timestamp := time.Now().Add(-time.Hour).Truncate(time.Millisecond)
	r.Produce(
		&kgo.Record{Topic: r.topic, Key: []byte("k"), Value: []byte("v"), Timestamp: timestamp, Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("1")}}},
		&kgo.Record{Topic: r.topic, Key: []byte{}, Value: []byte{}},
		&kgo.Record{Topic: r.topic})
	ch := make(chan *listener.Raw, 3)
	r.runMember(listener.Func[[]byte](func(_ context.Context, r *listener.Raw) error { ch <- r; return nil }))
	var actual [3]*listener.Raw
	for range actual {
		raw := kafkatest.ReceiveValue(t, "a record", ch)
		actual[raw.Offset] = raw
	}
	full, empty, null := actual[0], actual[1], actual[2]
	if h, _ := full.Header("h"); string(full.Key)+string(full.Value)+string(h) != "kv1" || !full.Timestamp.Equal(timestamp) ||
		full.Topic != r.topic || full.DeliveryCount != 1 || full.Attempt != 1 {
		t.Errorf("full: %+v", *full)
	}
	if empty.Key == nil || empty.Value == nil || empty.Tombstone {
		t.Errorf("empty: %#v", *empty)
	}
	if null.Key != nil || null.Value != nil || !null.Tombstone {
		t.Errorf("null: %#v", *null)
	}
}

func TestSkipsAbortedRecordsAndMarkers(t *testing.T) {
	r := newFixture(t, 1)
	r.BeginTransaction(kafkatest.NewRecords(r.topic, "a", "b")...).Commit()
	r.BeginTransaction(kafkatest.NewRecords(r.topic, "aborted")...).Abort()
	r.produceValues("c")
	r.BeginTransaction(kafkatest.NewRecords(r.topic, "d")...).Commit()
	var handled valueCounter
	m := r.runMember(handled.newHandler())
	handled.waitForCount(t, 4)
	m.stopAndWait()

	// Kafka counts an aborted record as lag until a later outcome stores the start offset.
	r.produceValues("e")
	r.runMember(handled.newHandler())
	if handled.waitForCount(t, 5); r.IsVersionAtLeast("4.2") { // before that, the broker does not report that an aborted record was skipped
		r.waitForZeroLag()
	}
	handled.assertEachOnce(t, 5)
	if handled.countOf("aborted") > 0 {
		t.Error("an aborted record was handled")
	}
}

func TestSkipsCompactedOffsets(t *testing.T) {
	r := newFixture(t, 1)
	keyed := func(keys ...string) (rs []*kgo.Record) {
		for _, key := range keys {
			rs = append(rs, &kgo.Record{Topic: r.topic, Key: []byte(key), Value: []byte(key)})
		}
		return rs
	}
	r.Produce(keyed("a", "x", "b", "x", "c", "x", "d", "x")...) // leaves 0, 2, 4 and 6, and no tail
	r.Produce(keyed("x", "x")...)                               // is removed entirely
	r.Produce(keyed("x")...)
	r.CompactTopic(r.topic)
	r.Produce(keyed("end")...)

	h, ch := newPendingHandler()
	r.runMember(h)
	var held []pendingRecord
	for range 6 {
		held = append(held, kafkatest.ReceiveValue(t, "a record", ch))
	}
	slices.SortFunc(held, func(a, b pendingRecord) int { return int(b.Offset - a.Offset) })
	for _, p := range held {
		assertNoError(t, p.Accept())
		assertNoError(t, p.Confirm(t.Context()))
	}
	// Kafka counts an aborted record as lag until it stores a later start offset.
	r.Produce(keyed("more")...)
	assertNoError(t, kafkatest.ReceiveValue(t, "a record", ch).Accept())
	r.waitForZeroLag()
	if len(ch) > 0 {
		t.Errorf("unexpected record %v", (<-ch).record)
	}
}

func TestCorruptValueIsDeadLetteredAndTheNextRetried(t *testing.T) {
	r := newFixture(t, 2)
	bad := &kgo.Record{Topic: r.topic, Partition: 1, Key: []byte("k"), Value: []byte("{secret"), Headers: []kgo.RecordHeader{{Key: "own", Value: []byte("1")}}}
	r.Produce(bad, &kgo.Record{Topic: r.topic, Partition: 1, Value: []byte("7")})
	var attempts atomic.Int32
	m := r.runMember(listener.Func[int](func(context.Context, *listener.Record[int]) error {
		if attempts.Add(1) == 1 {
			return errors.New("not yet")
		}
		return nil
	}), shortBackoff)
	r.waitForZeroLag()
	m.stopAndWait()

	deadLetters := r.Read(r.topic+"-dlt", 1)
	if len(deadLetters) != 1 || attempts.Load() != 2 {
		t.Fatalf("%d dead letters, %d attempts", len(deadLetters), attempts.Load())
	}
	d := deadLetters[0]
	if d.Partition != 1 || string(d.Key) != "k" || string(d.Value) != "{secret" {
		t.Errorf("dead letter: %+v", d)
	}
	for key, expected := range map[string]string{
		"own":                               "1",
		"kafka_dlt-original-topic":          r.topic,
		"kafka_dlt-original-partition":      "\x00\x00\x00\x01",
		"kafka_dlt-original-offset":         "\x00\x00\x00\x00\x00\x00\x00\x00",
		"kafka_dlt-original-timestamp":      string(binary.BigEndian.AppendUint64(nil, uint64(bad.Timestamp.UnixMilli()))),
		"kafka_dlt-original-timestamp-type": "CreateTime",
		"kafka_dlt-original-consumer-group": r.cfg.Group,
		"kafka_dlt-exception-fqcn":          "hark.DecodeError",
		"kafka_dlt-exception-cause-fqcn":    "*json.SyntaxError",
	} {
		if actual := findHeader(d, key); actual != expected {
			t.Errorf("%s is %q, expected %q", key, actual, expected)
		}
	}
}

func TestReleasedRecordEndsInTheDeadLetterTopic(t *testing.T) {
	r := newFixture(t, 1)
	r.produceValues("again")
	deliveries := make(chan int16, 10)
	m := r.runMember(listener.Explicit[string](func(_ context.Context, r *record, a ack.Acknowledgment) error {
		deliveries <- r.DeliveryCount
		return a.Release()
	}))
	r.waitForZeroLag()
	if e := m.waitForEvent(listener.DeadLettered); !errors.Is(e.Err, listener.ErrDeliveryLimit) || e.Record.DeliveryCount != 5 {
		t.Errorf("event: %+v", e)
	}
	m.stopAndWait()
	close(deliveries)
	var actual []int16
	for n := range deliveries {
		actual = append(actual, n)
	}
	if !slices.Equal(actual, []int16{1, 2, 3, 4}) || len(r.Read(r.topic+"-dlt", 1)) != 1 {
		t.Errorf("the handler received deliveries %v", actual)
	}
}

func TestFollowsTheGroupsOwnDeliveryLimit(t *testing.T) {
	r := newFixture(t, 1)
	r.SetDeliveryLimit(r.cfg.Group, 2)
	r.produceValues("again")
	m := r.runMember(listener.Explicit[string](func(_ context.Context, _ *record, a ack.Acknowledgment) error { return a.Release() }))
	if e := m.waitForEvent(listener.DeadLettered); e.Record.DeliveryCount != 2 {
		t.Errorf("dead-lettered on delivery %d", e.Record.DeliveryCount)
	}
}

func TestDiscardGivesTheHandlerEveryDelivery(t *testing.T) {
	r := newFixture(t, 1)
	r.produceValues("release", "fail")
	var handled valueCounter
	m := r.runMember(listener.Explicit[string](func(_ context.Context, r *record, a ack.Acknowledgment) error {
		if handled.addValue(r.Value); r.Value == "fail" {
			return errors.New("no")
		}
		return a.Release()
	}), listener.OnFailure(listener.Discard), listener.Attempts(1))
	r.waitForZeroLag()
	m.stopAndWait()
	if handled.countOf("release") != 5 || handled.countOf("fail") != 1 || r.TopicExists(r.topic+"-dlt") {
		t.Errorf("attempts: %v", handled.counts)
	}
}

func TestRejectIsConfirmedOnlyAfterItsDeadLetter(t *testing.T) {
	r := newFixture(t, 1)
	r.produceValues("bad")
	h, ch := newPendingHandler()
	r.runMember(h)
	p := kafkatest.ReceiveValue(t, "the record", ch)
	assertNoError(t, p.Reject())
	assertNoError(t, p.Confirm(t.Context()))
	if r.CountRecords(r.topic+"-dlt") != 1 {
		t.Error("no dead letter")
	}
	if err := p.Accept(); !errors.Is(err, ack.ErrSettled) {
		t.Errorf("second settlement: %v", err)
	}
	r.waitForZeroLag()
}

func TestDeadLetterTooLargeForItsTopicIsKeptInParts(t *testing.T) {
	r := newFixture(t, 1)
	r.CreateTopic(r.topic+"-dlt", 1, "max.message.bytes=20000")
	value := make([]byte, 100_000)
	_, _ = newSeededRandom(1).Read(value)
	r.Produce(&kgo.Record{Topic: r.topic, Key: []byte("k"), Value: value})
	r.runMember(listener.Func[string](func(context.Context, *record) error { return ack.Permanent(errors.New("no")) }))
	r.waitForZeroLag()

	var values [][]byte
	for _, part := range r.Read(r.topic+"-dlt", 2) {
		values = append(values, part.Value)
	}
	whole, err := deadletter.Join(values)
	assertNoError(t, err)
	if origin, _, _ := deadletter.ReadHeaders(whole.Headers); string(whole.Key) != "k" || !slices.Equal(whole.Value, value) || origin.Topic != r.topic {
		t.Errorf("the parts give key %q, %d bytes and origin %+v", whole.Key, len(whole.Value), origin)
	}
}

func TestStopSettlesFinishedRecordsAndReleasesTheRest(t *testing.T) {
	r := newFixture(t, 1)
	r.produceValues("finishes", "stuck")
	entered, stopping := make(chan struct{}, 2), make(chan struct{})
	m := r.runMember(listener.Func[string](func(ctx context.Context, r *record) error {
		entered <- struct{}{}
		if <-stopping; r.Value == "stuck" {
			<-ctx.Done()
		}
		return ctx.Err()
	}), listener.DrainTimeout(2*time.Second), listener.Attempts(1))
	kafkatest.ReceiveValue(t, "a handler", entered)
	kafkatest.ReceiveValue(t, "a handler", entered)
	m.Stop()
	m.waitForEvent(listener.Stopping)
	close(stopping)
	m.stopAndWait()

	var handled valueCounter
	r.runMember(handled.newHandler())
	r.waitForZeroLag()
	if handled.assertEachOnce(t, 1); handled.countOf("stuck") != 1 || r.TopicExists(r.topic+"-dlt") {
		t.Errorf("the next member received %v", handled.counts)
	}
}

func TestRunsAgainAfterAStop(t *testing.T) {
	r := newFixture(t, 1)
	r.produceValues("first")
	var handled valueCounter
	m := r.runMember(handled.newHandler())
	handled.waitForCount(t, 1)
	m.stopAndWait()

	r.produceValues("second")
	result := make(chan error)
	go func() { result <- m.Run(t.Context()) }()
	r.waitForZeroLag()
	m.Stop()
	assertNoError(t, <-result)
	handled.assertEachOnce(t, 2)
}

func TestPausedMemberAcquiresNoRecords(t *testing.T) {
	r := newFixture(t, 1)
	var paused, other valueCounter
	m := r.runMember(paused.newHandler())
	m.waitForEvent(listener.Assigned)
	m.Pause()
	r.FillTopic(r.topic, 50)
	second := r.runMember(other.newHandler())
	r.waitForZeroLag() // the records of a fetch in flight are released
	second.stopAndWait()
	paused.assertEachOnce(t, 0)
	other.assertEachOnce(t, 50)

	r.produceValues("later")
	m.Resume()
	paused.waitForCount(t, 1)
}

func TestPendingRecordsCountAgainstMaxInFlight(t *testing.T) {
	r := newFixture(t, 1)
	r.requireRenewal() // Kafka 4.1 acquires whole batches
	r.cfg.MaxInFlight = 10
	r.FillTopic(r.topic, 100)
	h, ch := newPendingHandler()
	m := r.runMember(h)
	for range 10 {
		var held []pendingRecord
		for range 10 {
			held = append(held, kafkatest.ReceiveValue(t, "a record", ch))
		}
		if n := m.Status().InFlight; n != 10 {
			t.Fatalf("%d records are in flight", n)
		}
		for _, p := range held {
			assertNoError(t, p.Accept())
		}
	}
	r.waitForZeroLag()
}

func TestPollSettlesNothing(t *testing.T) {
	r := newFixture(t, 1)
	r.produceValues("held")
	c, err := r.newFactory(zap.NewNop()).Consumer(t.Context(), r.cfg)
	assertNoError(t, err)
	first, err := c.Poll(t.Context(), 10)
	assertNoError(t, err)
	r.produceValues("accepted")
	second, err := c.Poll(t.Context(), 10)
	assertNoError(t, err)
	if len(first) != 1 || len(second) != 1 || string(second[0].Value) != "accepted" {
		t.Fatalf("polled %v and %v", first, second)
	}
	assertNoError(t, second[0].Accept())
	assertNoError(t, c.Close(t.Context()))
	if _, err := c.Poll(t.Context(), 1); !errors.Is(err, listener.ErrClosed) {
		t.Errorf("Poll after Close: %v", err)
	}
	if err := first[0].Accept(); !errors.Is(err, ack.ErrLost) {
		t.Errorf("Accept after Close: %v", err)
	}

	var handled valueCounter
	r.runMember(handled.newHandler())
	r.waitForZeroLag()
	if handled.assertEachOnce(t, 1); handled.countOf("held") != 1 {
		t.Errorf("the next member received %v", handled.counts)
	}
}

func TestStatusShowsLag(t *testing.T) {
	r := newFixture(t, 1)
	r.RequireVersion("4.2")
	r.produceValues("a", "b", "c", "d")
	h, ch := newPendingHandler()
	m := r.runMember(h, listener.DrainTimeout(time.Millisecond))
	assertNoError(t, kafkatest.ReceiveValue(t, "a record", ch).Accept())
	kafkatest.WaitUntil(t, "a lag of 3", func() bool { return m.Status().Lag[listener.TopicPartition{Topic: r.topic}] == 3 })
}

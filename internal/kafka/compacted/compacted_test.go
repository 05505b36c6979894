package compacted_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/compacted"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
)

// fixture is a topic that does not exist yet, and the keys that its reader has applied.
type fixture struct {
	*testing.T
	cluster  *kafkatest.Cluster
	name     string
	topic    *compacted.Topic
	reader   *compacted.Reader
	keys     []string
	applyErr error
}

// runWithEachIsolation runs test with the two reader configurations that are in use.
func runWithEachIsolation(t *testing.T, test func(*fixture)) {
	t.Parallel()
	for name, config := range map[string]compacted.Config{
		"ReadUncommitted": {},
		"ReadCommitted":   {Isolation: kafka.ReadCommitted, RetryReads: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, config))
		})
	}
}

func newFixture(t *testing.T, config compacted.Config) *fixture {
	f := &fixture{T: t, cluster: kafkatest.New(t)}
	f.name = f.cluster.Name()
	config.Name = f.name
	f.topic = compacted.NewTopic(f.cluster.NewClient(), config)
	f.reader = f.topic.NewReader(func(r *kgo.Record) error {
		if f.applyErr == nil {
			f.keys = append(f.keys, string(r.Key))
		}
		return f.applyErr
	}, func() { f.keys = nil })
	return f
}

func (f *fixture) assertNoError(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) appendKeys(keys ...string) int64 {
	f.Helper()
	var records []compacted.Record
	for _, key := range keys {
		records = append(records, compacted.Record{Key: []byte(key), Value: []byte("value")})
	}
	lastOffset, err := f.topic.Append(f.Context(), records...)
	f.assertNoError(err)
	return lastOffset
}

func (f *fixture) assertKeys(readErr error, expected ...string) {
	f.Helper()
	if readErr != nil || !slices.Equal(f.keys, expected) {
		f.Fatalf("applied keys %q, expected %q: %v", f.keys, expected, readErr)
	}
}

func TestReaderAppliesEachRecordOnce(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		ctx := f.Context()
		if err := f.reader.ReadToEnd(ctx); !compacted.IsMissing(err) || !errors.Is(err, kerr.UnknownTopicOrPartition) {
			f.Fatalf("ReadToEnd before Ensure returned %v, expected a missing topic", err)
		}
		f.assertNoError(f.topic.Ensure(ctx))
		f.assertKeys(f.reader.ReadToEnd(ctx))
		offset := f.appendKeys("a", "b")
		f.appendKeys("c")
		f.assertKeys(f.reader.ReadThrough(ctx, offset), "a", "b")

		f.applyErr = errors.New("invalid record")
		if err := f.reader.ReadToEnd(ctx); !errors.Is(err, f.applyErr) {
			f.Fatalf("ReadToEnd returned %v, expected the error of apply", err)
		}
		f.applyErr = nil
		f.assertKeys(f.reader.ReadToEnd(ctx), "a", "b", "c")
		f.assertKeys(f.reader.ReadToEnd(ctx), "a", "b", "c")
	})
}

func TestReaderResetsStateOfRecreatedTopic(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		ctx := f.Context()
		f.assertNoError(f.topic.Ensure(ctx))
		f.assertKeys(f.reader.ReadThrough(ctx, f.appendKeys("old")), "old")
		f.cluster.DeleteTopic(f.name)
		f.cluster.CreateTopic(f.name, 1, "cleanup.policy=compact")
		f.appendKeys("a", "b")
		f.assertKeys(f.reader.ReadToEnd(ctx), "a", "b")
	})
}

func TestReaderRestartsAtLogStartOffset(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		ctx := f.Context()
		f.cluster.CreateTopic(f.name, 1)
		f.assertKeys(f.reader.ReadThrough(ctx, f.appendKeys("a")), "a")
		f.appendKeys("b")
		var startOffsets kadm.Offsets
		startOffsets.AddOffset(f.name, 0, f.appendKeys("c"), -1)
		_, err := f.cluster.Admin.DeleteRecords(ctx, startOffsets)
		f.assertNoError(err)
		f.assertKeys(f.reader.ReadToEnd(ctx), "c")
	})
}

func TestEnsureRejectsDeletePolicy(t *testing.T) {
	t.Parallel()
	f := newFixture(t, compacted.Config{})
	f.cluster.CreateTopic(f.name, 1, "cleanup.policy=delete")
	err := f.topic.Ensure(t.Context())
	if policyErr, ok := errors.AsType[*compacted.PolicyError](err); !ok || policyErr.Policy != "delete" {
		t.Errorf("Ensure returned %v, expected a PolicyError for delete", err)
	}
}

func TestAppendSplitsBatchAboveTopicLimit(t *testing.T) {
	t.Parallel()
	f := newFixture(t, compacted.Config{Configs: map[string]string{"max.message.bytes": "2000"}})
	f.assertNoError(f.topic.Ensure(t.Context()))
	var keys []string
	for i := range 300 {
		keys = append(keys, fmt.Sprint(i, rand.Text()))
	}
	if lastOffset := f.appendKeys(keys...); lastOffset != 299 {
		t.Errorf("Append returned offset %d, expected 299", lastOffset)
	}
	f.assertKeys(f.reader.ReadToEnd(t.Context()), keys...)

	incompressible := make([]byte, 4000)
	_, _ = rand.Read(incompressible)
	if _, err := f.topic.Append(t.Context(), compacted.Record{Key: []byte("large"), Value: incompressible}); !errors.Is(err, record.ErrTooLarge) {
		t.Errorf("Append returned %v, expected ErrTooLarge", err)
	}
}

func TestAppendKeepsHeadersAndTombstones(t *testing.T) {
	t.Parallel()
	f := newFixture(t, compacted.Config{})
	f.assertNoError(f.topic.Ensure(t.Context()))
	_, err := f.topic.Append(t.Context(), compacted.Record{Key: []byte("a"), Headers: []record.Header{{Key: "epoch", Value: []byte("7")}}})
	f.assertNoError(err)
	var actual *kgo.Record
	f.assertNoError(f.topic.NewReader(func(r *kgo.Record) error { actual = r; return nil }, func() {}).ReadToEnd(t.Context()))
	if actual.Value != nil || len(actual.Headers) != 1 || actual.Headers[0].Key != "epoch" || string(actual.Headers[0].Value) != "7" {
		t.Errorf("read %+v, expected a tombstone with header epoch=7", actual)
	}
}

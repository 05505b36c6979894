package dltsummary

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
)

type fixture struct {
	*kafkatest.Cluster
	t        *testing.T
	topic    string
	reader   *Reader
	metadata []kmsg.MetadataResponseTopic
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	c := kafkatest.New(t)
	f := fixture{Cluster: c, t: t, topic: c.NewTopic(1), reader: NewReader(c.Client, c.Name())}
	metadata, err := scan.FetchTopicMetadata(t.Context(), c.Client, f.topic)
	if err != nil {
		t.Fatal(err)
	}
	f.metadata = append(f.metadata, metadata)
	return f
}

func buildDeadLetter(earlier []deadletter.Header, group, message string) deadletter.DeadLetter {
	origin := deadletter.Origin{Topic: "orders", Group: group}
	return deadletter.DeadLetter{Value: []byte("value"), Headers: deadletter.BuildHeaders(earlier, origin, deadletter.Failure{Message: message})}
}

func (f fixture) writeDeadLetters(timestamp time.Time, deadLetters ...deadletter.DeadLetter) {
	var records []*kgo.Record
	for _, content := range deadLetters {
		r := &kgo.Record{Topic: f.topic, Key: content.Key, Value: content.Value, Timestamp: timestamp}
		for _, header := range content.Headers {
			r.Headers = append(r.Headers, header)
		}
		records = append(records, r)
	}
	f.Produce(records...)
}

func (f fixture) updateSummary(query Query, previous *Summary) *Summary {
	f.t.Helper()
	summary, err := f.reader.UpdateSummary(f.t.Context(), query, f.metadata, previous, func(*Summary) {})
	if err != nil || len(summary.Errors) > 0 {
		f.t.Fatal(err, summary)
	}
	return summary
}

// waitForCount updates summary until it has expected dead letters.
func (f fixture) waitForCount(summary *Summary, expected int64) *Summary {
	f.t.Helper()
	summary.createdAt = summary.createdAt.Add(-maxRescanDelay)
	kafkatest.WaitUntil(f.t, fmt.Sprint(expected, " dead letters"), func() bool {
		summary = f.updateSummary(Query{}, summary)
		return summary.Count == expected
	})
	return summary
}

func TestUpdateReadsOnlyNewDeadLettersAndForgetsDeletedOnes(t *testing.T) {
	f := newFixture(t)
	old, now := time.Now().Add(-2*time.Hour).Truncate(time.Second), time.Now().Truncate(time.Second)
	f.writeDeadLetters(old, buildDeadLetter(nil, "a", "order 1: timeout"), buildDeadLetter(nil, "a", "malformed"))
	first := f.updateSummary(Query{}, nil)
	f.writeDeadLetters(now, buildDeadLetter(nil, "b", "order 2: timeout"))
	second := f.updateSummary(Query{}, first)
	if first.Count != 2 || len(first.Groups) != 1 || second.Count != 3 || second.TotalCount != 1 || second.Groups["a"].PendingCount != 2 || second.Entries[0].Offset != 2 {
		t.Errorf("the summaries are %+v and %+v", first, second)
	}
	if class := second.Classes[0]; class.Count != 2 || !class.First.Equal(old) || !class.Last.Equal(now) || fmt.Sprint(class.Groups) != "[a b]" {
		t.Errorf("the first class is %+v", class)
	}
	if recent := f.updateSummary(Query{FilterText: dlt.FilterText{Since: "1h"}}, nil); recent.Count != 1 || recent.TotalCount != 1 {
		t.Errorf("since 1h, the summary is %+v", recent)
	}

	var logStart kadm.Offsets
	logStart.AddOffset(f.topic, 0, 2, -1)
	if _, err := f.Admin.DeleteRecords(t.Context(), logStart); err != nil {
		t.Fatal(err)
	}
	f.waitForCount(second, 1)
}

func TestSummaryIsBoundedAndContinuesFromPartialResult(t *testing.T) {
	f := newFixture(t)
	deadLetters := make([]deadletter.DeadLetter, 2*MaxEntries)
	for i := range deadLetters {
		deadLetters[i] = buildDeadLetter(nil, "a", strings.Map(func(digit rune) rune { return digit - '0' + 'a' }, fmt.Sprint(i)))
	}
	f.writeDeadLetters(time.Now(), deadLetters...)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var partial *Summary
	_, err := f.reader.UpdateSummary(ctx, Query{}, f.metadata, nil, func(s *Summary) {
		if partial == nil {
			partial = s
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) || partial.ReadCount != 1 || partial.TotalCount != 2*MaxEntries {
		t.Fatalf("the error is %v, after %+v", err, partial)
	}
	s := f.updateSummary(Query{}, partial)
	if s.Count != 2*MaxEntries || s.ReadCount != s.Count-1 || len(s.Entries) != MaxEntries || len(s.Classes) != maxErrorClasses || s.OtherCount != s.Count-maxErrorClasses {
		t.Errorf("%d dead letters after %d reads, %d entries, %d classes and %d others", s.Count, s.ReadCount, len(s.Entries), len(s.Classes), s.OtherCount)
	}
}

func TestSplitDeadLetterAcrossUpdatesCountsOnce(t *testing.T) {
	f := newFixture(t)
	parts := deadletter.Split(buildDeadLetter(buildDeadLetter(nil, "a", "first").Headers, "b", "second"), 300)
	f.writeDeadLetters(time.Now(), parts[0])
	summary := f.updateSummary(Query{}, nil)
	f.writeDeadLetters(time.Now(), parts[1:]...)
	entry := f.waitForCount(summary, 1).Entries[0]
	deadLetter, err := f.reader.ReadDeadLetter(t.Context(), record.Position{Topic: f.topic, Offset: entry.Offset})
	if err != nil || entry.IsDefective {
		t.Fatal(err, entry)
	}
	if origins := deadLetter.Origins; string(deadLetter.Content.Value) != "value" || len(origins) != 2 || origins[0].Group+origins[1].Group != "ab" {
		t.Errorf("the dead letter is %+v, with the origins %+v", deadLetter.Record, origins)
	}
}

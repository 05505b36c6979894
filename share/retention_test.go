package share_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func (r *fixture) deleteRecordsBefore(offset int64) {
	r.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(r.topic, 0, offset, -1)
	deleted, err := r.Admin.DeleteRecords(r.t.Context(), offsets)
	assertNoError(r.t, err)
	assertNoError(r.t, deleted.Error())
}

func (m *member) assertSkipped(expectedCount int, expectedRange string) {
	m.t.Helper()
	m.waitForEvent(listener.Skipped)
	m.stopAndWait()
	events := m.findEvents(listener.Skipped)
	if e := events[0]; len(events) != 1 || e.Count != expectedCount || len(e.Partitions) != 1 || !strings.Contains(e.Err.Error(), expectedRange) {
		m.t.Errorf("events %+v, expected one of %d records, %s", events, expectedCount, expectedRange)
	}
}

// newRetentionFixture returns a group that has finished offsets 0 to 9, and its member.
func newRetentionFixture(t *testing.T) (*fixture, *member) {
	r := newFixture(t, 1)
	r.RequireVersion("4.2")
	r.FillTopic(r.topic, 10)
	m := r.runMember(new(valueCounter).newHandler())
	r.waitForZeroLag()
	return r, m
}

func TestRecordsDeletedWhileTheGroupIsStoppedAreReported(t *testing.T) {
	r, first := newRetentionFixture(t)
	first.stopAndWait()
	r.FillTopic(r.topic, 90)
	r.deleteRecordsBefore(60)
	m := r.runMember(new(valueCounter).newHandler())
	r.waitForZeroLag()
	m.assertSkipped(50, "offsets 10 to 59")
}

func TestRecordsDeletedWhileTheMemberRunsAreReported(t *testing.T) {
	for name, resumesAtOnce := range map[string]bool{"paused": false, "resumed before the next check": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newFixtureOn(t, kafkatest.NewReal(t), 1) // kfake acquires deleted offsets
			r.RequireVersion("4.2")
			r.cfg.MaxInFlight = 1 // so that one pending record stops the fetches
			r.produceValues("pending")
			handler, records := newPendingHandler()
			m := r.runMember(handler)
			pending := kafkatest.ReceiveValue(t, "the first record", records)
			r.FillTopic(r.topic, 49)
			r.produceValues("last")
			r.deleteRecordsBefore(50)
			if resumesAtOnce {
				assertNoError(t, pending.Accept())
				pending = kafkatest.ReceiveValue(t, "the last record", records)
			} else {
				m.waitForEvent(listener.Skipped)
			}
			assertNoError(t, pending.Accept())
			m.Pause()
			m.assertSkipped(49, "offsets 1 to 49")
		})
	}
}

func TestRecordsDeletedAfterTheyWereReadAreNotReported(t *testing.T) {
	r, first := newRetentionFixture(t)
	r.deleteRecordsBefore(10)
	kafkatest.WaitUntil(t, "a check of the offsets", func() bool { return len(first.Status().Lag) > 0 })
	first.stopAndWait()
	second := r.runMember(new(valueCounter).newHandler())
	r.produceValues("next")
	r.waitForZeroLag()
	second.stopAndWait()
	if events := append(first.findEvents(listener.Skipped), second.findEvents(listener.Skipped)...); len(events) > 0 {
		t.Errorf("unexpected events: %+v", events)
	}
}

package share_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// kfake does not stall on aborted records.
func newAbortFixture(t *testing.T, partitionCount int) *fixture {
	t.Parallel()
	r := newFixtureOn(t, kafkatest.NewReal(t), partitionCount)
	r.RequireVersion("4.2")
	return r
}

// abortRecords writes an aborted transaction to partition 0, in batches of 100.
func (r *fixture) abortRecords(recordCount int) {
	transaction := r.BeginTransaction()
	for range recordCount / 100 {
		transaction.Produce(kafkatest.NewRecords(r.topic, slices.Repeat([]string{"aborted"}, 100)...)...)
	}
	transaction.Abort()
}

func TestOnlyMemberSkipsALongAbortedTransaction(t *testing.T) {
	for _, test := range []struct{ committedBefore, abortedCount int }{{0, 2300}, {10, 5000}} {
		t.Run(strconv.Itoa(test.abortedCount), func(t *testing.T) {
			r := newAbortFixture(t, 1)
			r.FillTopic(r.topic, test.committedBefore)
			r.abortRecords(test.abortedCount)
			r.produceValues("after 1", "after 2")
			var handled valueCounter
			m := r.runMember(handled.newHandler())
			handled.waitForCount(t, test.committedBefore+2)
			r.waitForZeroLag()
			m.waitForProblem(listener.PartitionStalled, false)
			handled.assertEachOnce(t, test.committedBefore+2)
			m.waitForProblemText(listener.PartitionStalled, "aborted transaction", r.topic)
		})
	}
}

func TestLongAbortedTransactionIsReportedUntilOneMemberRemains(t *testing.T) {
	r := newAbortFixture(t, 1)
	var handled valueCounter
	first, second := r.runMember(handled.newHandler()), r.runMember(handled.newHandler())
	first.waitForEvent(listener.Assigned)
	second.waitForEvent(listener.Assigned)
	r.abortRecords(2300)
	r.produceValues("after")
	first.waitForProblemText(listener.PartitionStalled, "aborted transaction", "--topic "+r.topic+":0 --to 2300")
	second.stopAndWait()
	handled.waitForCount(t, 1)
	r.waitForZeroLag()
	handled.assertEachOnce(t, 1)
}

func TestSkippingKeepsRecordsCommittedBetweenAbortedOnes(t *testing.T) {
	r := newAbortFixture(t, 2)
	aborted := func() []*kgo.Record {
		return kafkatest.NewRecords(r.topic, slices.Repeat([]string{"aborted"}, 2500)...)
	}
	transaction := r.BeginTransaction(aborted()...)
	r.produceValues("plain")
	transaction.Produce(aborted()...)
	r.BeginTransaction(kafkatest.NewRecords(r.topic, "committed")...).Commit()
	transaction.Produce(aborted()...)
	transaction.Abort()
	r.produceValues("after")
	r.Produce(&kgo.Record{Topic: r.topic, Partition: 1, Value: []byte("other partition")})
	var handled valueCounter
	r.runMember(handled.newHandler())
	handled.waitForCount(t, 4)
	r.waitForZeroLag()
	handled.assertEachOnce(t, 4)
}

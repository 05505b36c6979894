package share_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

const shortLockDuration = 3 * time.Second

// disableRenewal makes members use the protocol of Kafka 4.1.
func (r *fixture) disableRenewal() {
	versions := kversion.Tip()
	versions.SetMaxKeyVersion(kmsg.ShareFetch.Int16(), 1)
	versions.SetMaxKeyVersion(kmsg.ShareAcknowledge.Int16(), 1)
	r.options = append(r.options, kgo.MaxVersions(versions))
}

func (r *fixture) injectNetwork() *kafkatest.Network {
	n := kafkatest.NewNetwork(r.t)
	r.options = append(r.options, kgo.Dialer(n.Dial))
	return n
}

func TestRenewsRecordsQueuedBehindASlowHandler(t *testing.T) {
	r := newFixture(t, 1)
	r.requireRenewal()
	r.SetLockDuration(r.cfg.Group, shortLockDuration)
	r.FillTopic(r.topic, 300)
	var handled valueCounter
	var m *member
	started, slow := make(chan struct{}), false
	m = r.runMember(listener.Func[string](func(ctx context.Context, r *record) error {
		handled.addValue(r.Value)
		// The first handler that has records queued behind it outlasts their locks.
		if <-started; !slow && m.Status().InFlight > 2 {
			slow = true
			select {
			case <-ctx.Done():
			case <-time.After(shortLockDuration * 8 / 3):
			}
		}
		return ctx.Err()
	}), listener.Concurrency(1))
	close(started)
	r.waitForZeroLag()
	m.stopAndWait()
	if totals := m.Status().Totals; !slow || totals.Redelivered != 0 || totals.Renewals < 3*4 {
		t.Errorf("slow: %v, totals: %+v", slow, totals)
	}
	handled.assertEachOnce(t, 300)
}

func TestAcceptTakesPrecedenceOverRenewal(t *testing.T) {
	r := newFixture(t, 1)
	r.requireRenewal()
	r.SetLockDuration(r.cfg.Group, shortLockDuration)
	const n = 200
	r.FillTopic(r.topic, n)
	h, ch := newPendingHandler()
	m := r.runMember(h, listener.Concurrency(n))
	var wg sync.WaitGroup
	for i := range n {
		p := kafkatest.ReceiveValue(t, "a record", ch)
		wg.Go(func() {
			time.Sleep(shortLockDuration*2/5 + time.Duration(i)*2*time.Millisecond) // spread across the first renewal
			if err := errors.Join(p.Accept(), p.Confirm(t.Context())); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	r.waitForZeroLag()
	if totals := m.Status().Totals; len(ch) > 0 || totals.FailedAcks+totals.LostLocks > 0 {
		t.Errorf("totals: %+v", totals)
	}
}

func TestWithoutRenewalTheHandlerIsCancelledAtExpiry(t *testing.T) {
	r := newFixture(t, 1)
	r.disableRenewal()
	r.SetLockDuration(r.cfg.Group, shortLockDuration)
	r.produceValues("slow")
	causes := make(chan error, 1)
	m := r.runMember(listener.Func[string](func(ctx context.Context, r *record) error {
		if r.DeliveryCount == 1 {
			<-ctx.Done()
			causes <- context.Cause(ctx)
		}
		return nil // on the first delivery too, which must not count as an accept
	}))
	if cause := kafkatest.ReceiveValue(t, "the cancellation", causes); !errors.Is(cause, ack.ErrLost) {
		t.Errorf("cause: %v", cause)
	}
	m.waitForEvent(listener.LockLost)
	r.waitForZeroLag()
	if totals := m.Status().Totals; totals.LostLocks != 1 || totals.Redelivered != 1 || totals.Accepted != 1 {
		t.Errorf("totals: %+v", totals)
	}
}

func TestLockLastsItsFullDurationWithRenewalDisabled(t *testing.T) {
	t.Parallel()
	r := newFixtureOn(t, kafkatest.NewReal(t), 1)
	r.RequireVersion("4.3")
	r.SetLockDuration(r.cfg.Group, shortLockDuration)
	r.SetGroupConfig(r.cfg.Group, "share.renew.acknowledge.enable=false")
	r.produceValues("slow")
	h, ch := newPendingHandler()
	m := r.runMember(h, listener.DrainTimeout(time.Millisecond))
	kafkatest.ReceiveValue(t, "the record", ch)
	if e := m.waitForEvent(listener.LockLost); m.Status().Totals.Renewals != 0 || e.Count != 1 {
		t.Errorf("event %+v, totals %+v", e, m.Status().Totals)
	}
	if p := kafkatest.ReceiveValue(t, "the record again", ch); p.DeliveryCount != 2 {
		t.Errorf("delivery %d", p.DeliveryCount)
	}
}

func TestLateAcceptIsReported(t *testing.T) {
	r := newFixture(t, 1)
	r.disableRenewal()
	network := r.injectNetwork()
	r.SetLockDuration(r.cfg.Group, shortLockDuration)
	r.cfg.MaxInFlight = 1
	r.produceValues("late")
	h, ch := newPendingHandler()
	m := r.runMember(h, listener.DrainTimeout(time.Millisecond))
	p := kafkatest.ReceiveValue(t, "the record", ch)
	network.BlackHole()
	assertNoError(t, p.Accept())

	// Another member gets the record once the lock has expired, and holds it.
	r.options = nil
	other, otherRecords := newPendingHandler()
	r.runMember(other, listener.DrainTimeout(time.Millisecond))
	kafkatest.ReceiveValue(t, "the second delivery", otherRecords)
	network.Restore()

	if err := p.Confirm(t.Context()); !errors.Is(err, ack.ErrLost) {
		t.Errorf("Confirm: %v", err)
	}
	if e := m.waitForEvent(listener.AckFailed); e.Outcome != ack.Accept || e.Record.Offset != 0 {
		t.Errorf("event: %+v", e)
	}
	if m.Status().Totals.FailedAcks != 1 || m.logs.FilterMessage(string(listener.AckFailed)).Len() != 1 {
		t.Errorf("totals: %+v", m.Status().Totals)
	}
}

func TestAcquiredRecordOutlastsTheConnectionIdleTimeout(t *testing.T) {
	r := newFixture(t, 1)
	const idle = 1500 * time.Millisecond
	r.options = append(r.options, kgo.ConnIdleTimeout(idle))
	r.produceValues("slow")
	confirmed := make(chan error, 5)
	r.runMember(listener.Explicit[string](func(ctx context.Context, _ *record, a ack.Acknowledgment) error {
		time.Sleep(3 * idle) // with its one handler busy, the member fetches nothing
		confirmed <- errors.Join(a.Accept(), a.Confirm(ctx))
		return nil
	}), listener.Concurrency(1))
	assertNoError(t, kafkatest.ReceiveValue(t, "the confirmation", confirmed))
}

func TestTwentySlowMembersShareOnePartition(t *testing.T) {
	r := newFixture(t, 1)
	const members = 20
	if r.CanRenew() {
		r.FillTopic(r.topic, 1000)
	} else {
		for i := range 2 * members { // Kafka 4.1 gives a whole batch to one member
			r.produceValues(fmt.Sprint(i))
		}
	}
	var working valueCounter
	proceed := make(chan struct{})
	var all []*member
	for i := range members {
		all = append(all, r.runMember(listener.Func[string](func(context.Context, *record) error {
			working.addValue(fmt.Sprint(i))
			<-proceed
			return nil
		}), listener.Concurrency(1)))
	}
	defer func() {
		close(proceed)
		for _, m := range all {
			m.Stop()
		}
	}()
	working.waitForCount(t, members)
}

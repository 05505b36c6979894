package monitor

import (
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/internal/record"
)

func (f *fixture) formatProblems() (problems []string) {
	for _, p := range f.ListProblems() {
		problems = append(problems, p.String())
	}
	return problems
}

func TestProblemEmitsEventsOnlyWhenRaisedOrCleared(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f, raisedAt := newFixture(), time.Now()
		newProblem := func(err error, since time.Time) Problem {
			return Problem{Cause: TopicMissing, Subject: "orders", Err: err, Since: since}
		}
		f.Report(newProblem(nil, time.Time{}))
		f.Report(newProblem(errFirst, time.Time{}))
		time.Sleep(time.Second)
		f.Report(newProblem(errSecond, time.Time{}))
		assertEqual(t, "problems", f.ListProblems(), []Problem{newProblem(errSecond, raisedAt)})
		for range 2 {
			f.Report(newProblem(nil, time.Time{}))
		}
		assertEqual(t, "problems after clearing", f.ListProblems(), nil)
		assertEqual(t, "events", f.drainEvents(), []Event{
			{Kind: ProblemRaised, Problem: newProblem(errFirst, raisedAt), Err: errFirst},
			{Kind: ProblemCleared, Problem: newProblem(errSecond, raisedAt)},
		})
	})
}

func TestProblemsAreSortedByCauseAndSubject(t *testing.T) {
	t.Parallel()
	f := newFixture()
	f.Report(Problem{Cause: TopicMissing, Subject: "b", Err: errFirst})
	f.Report(Problem{Cause: TopicMissing, Subject: "a", Err: errFirst})
	f.Report(Problem{Cause: NotJoined, Err: errSecond})
	f.Report(Problem{Cause: BrokerUnreachable, Subject: "z", Err: errSecond})
	assertEqual(t, "problems", f.formatProblems(), []string{
		"broker unreachable: z: second failure", "not joined: second failure",
		"topic missing: a: first failure", "topic missing: b: first failure",
	})
}

func TestReporterClearsOnlyItsOwnProblems(t *testing.T) {
	t.Parallel()
	f := newFixture()
	first, second := f.NewReporter(), f.NewReporter()
	first.Report(Problem{Cause: NotJoined, Err: errFirst})
	first.Report(Problem{Cause: TopicMissing, Subject: "orders", Err: errFirst})
	second.Report(Problem{Cause: NotJoined, Err: errSecond})
	f.Report(Problem{Cause: BreakerOpen, Err: errSecond})

	f.Report(Problem{Cause: NotJoined})
	second.Report(Problem{Cause: TopicMissing, Subject: "orders"})
	assertEqual(t, "problem count", len(f.ListProblems()), 4)

	first.ClearProblems()
	assertEqual(t, "problems", f.formatProblems(), []string{"circuit breaker open: second failure", "not joined: second failure"})
}

func TestLagIsCopiedAndRemovedWhenNegative(t *testing.T) {
	t.Parallel()
	f := newFixture()
	first, second := record.TopicPartition{Topic: "orders"}, record.TopicPartition{Topic: "orders", Partition: 1}
	f.SetLag(first, 0)
	f.SetLag(second, 7)
	snapshot := f.CopyLag()
	f.SetLag(second, -1)
	assertEqual(t, "earlier lag", snapshot, map[record.TopicPartition]int64{first: 0, second: 7})
	assertEqual(t, "lag", f.CopyLag(), map[record.TopicPartition]int64{first: 0})
}

func TestIdleIsEmittedOncePerPeriod(t *testing.T) {
	t.Parallel()
	f, startedAt := newFixture(), time.Now()
	detectIdleAfter := func(elapsed time.Duration) time.Duration {
		return f.DetectIdle(startedAt.Add(elapsed), 10*time.Second).Sub(startedAt)
	}
	f.MarkActive(startedAt)
	assertEqual(t, "next check in the first period", detectIdleAfter(9*time.Second), 10*time.Second)
	assertEqual(t, "next check at its end", detectIdleAfter(10*time.Second), 20*time.Second)
	assertEqual(t, "next check in the second period", detectIdleAfter(11*time.Second), 20*time.Second)
	f.MarkActive(startedAt.Add(15 * time.Second))
	assertEqual(t, "next check after activity", detectIdleAfter(20*time.Second), 25*time.Second)
	assertEqual(t, "events", f.drainEvents(), []Event{{Kind: Idle}})
}

func TestTotalsAddCoversEveryCounter(t *testing.T) {
	t.Parallel()
	var delta, expected, actual Totals
	for i := range reflect.TypeFor[Totals]().NumField() {
		reflect.ValueOf(&delta).Elem().Field(i).SetInt(int64(i + 1))
		reflect.ValueOf(&expected).Elem().Field(i).SetInt(2 * int64(i+1))
	}
	actual.Add(delta)
	actual.Add(delta)
	assertEqual(t, "totals", actual, expected)
}

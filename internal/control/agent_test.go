package control

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// agentFixture is the topic and the target of an agent. Only the agent's goroutine uses it.
type agentFixture struct {
	records   []source.UnsettledRecord
	idleAt    time.Time
	readErr   error
	readDelay time.Duration
	requests  []Message // returned by every read

	readCount, createCount, deniedCount int
	written                             []Message
	requestAges                         []time.Duration // since heldBefore
}

func (f *agentFixture) runFor(duration time.Duration) {
	f.idleAt = time.Now().Add(duration)
	newAgent(f, f).runUntilIdle(context.Background())
}

func (f *agentFixture) Create(context.Context) error {
	f.createCount++
	f.readErr = nil
	return nil
}

func (f *agentFixture) ReadNew(context.Context) ([]Message, error) {
	f.readCount++
	time.Sleep(f.readDelay)
	return f.requests, f.readErr
}

func (f *agentFixture) Write(_ context.Context, message Message) error {
	f.written = append(f.written, message)
	return nil
}

func (f *agentFixture) SkipRecord(_ string, _ record.Position, heldBefore time.Time) {
	f.requestAges = append(f.requestAges, time.Since(heldBefore))
}

func (f *agentFixture) TakeUpdate() source.ControlUpdate {
	return source.ControlUpdate{Records: f.records, IsIdle: !time.Now().Before(f.idleAt)}
}

func (f *agentFixture) ReportDenied(error) { f.deniedCount++ }

func TestAgentCreatesTheTopicOnlyForAStuckRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for isStuck, expected := range map[bool]string{false: "0 0", true: "1 12"} {
			f := &agentFixture{readErr: ErrMissing, records: []source.UnsettledRecord{{IsStuck: isStuck}}}
			f.runFor(time.Minute)
			if actual := fmt.Sprint(f.createCount, len(f.written)); actual != expected {
				t.Errorf("isStuck %t: creations and reports are %s, expected %s", isStuck, actual, expected)
			}
		}
	})
}

func TestAgentBacksOffWithoutAnACL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &agentFixture{readErr: record.ErrAuthorization, records: []source.UnsettledRecord{{IsStuck: true}}}
		f.runFor(time.Minute)
		if f.readCount != 7 || f.deniedCount != 6 || len(f.written)+f.createCount > 0 {
			t.Errorf("unexpected counts in %+v", f)
		}
	})
}

func TestAgentDropsRequestsAfterAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for readDelay, expected := range map[time.Duration]string{0: "[1s 1s]", maxRequestAge: "[]"} {
			f := &agentFixture{readDelay: readDelay, requests: []Message{{Type: TypeSkip, Record: &record.Position{}}}}
			f.runFor(2 * (pollInterval + readDelay))
			if actual := fmt.Sprint(f.requestAges); actual != expected || f.readCount < 2 {
				t.Errorf("readDelay %v: %d reads passed on requests with the ages %s, expected %s", readDelay, f.readCount, actual, expected)
			}
		}
	})
}

package console

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/browsertest"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestOperatorJobsInBrowser(t *testing.T) {
	t.Parallel()
	browser := browsertest.Start(t)
	var jobs sync.WaitGroup // they mostly wait, so they run concurrently whatever -parallel is
	defer jobs.Wait()
	for name, job := range map[string]func(*fixture, *browsertest.Tab){
		"reset":        runResetJob,
		"skip":         runSkipJob,
		"replay":       runReplayJob,
		"delayed":      runDelayedJob,
		"records":      runRecordsJob,
		"listeners":    runListenersJob,
		"presentation": runPresentationCheck,
	} {
		jobs.Go(func() {
			t.Run(name, func(t *testing.T) {
				f := newFixtureOn(t, kafkatest.New(t))
				f.startConsole()
				job(f, browser.OpenTab(t, "about:blank"))
			})
		})
	}
}

func runResetJob(f *fixture, tab *browsertest.Tab) {
	f.FillTopic(f.topic, 6)
	stop := f.startListener("consumer", acceptRecord)
	f.WaitCommitted(f.group, f.topic)
	tab.Navigate(f.url + "?search=" + f.group)
	tab.WaitForText("Healthy", "Caught up")

	stop()
	f.FillTopic(f.topic, 4)
	tab.WaitForText("No members 4 records waiting") // by a live update
	tab.Click(f.group)
	tab.WaitForText("The lowest unfinished offset", f.topic+"/1 3 5 2")
	tab.WaitUntil(`document.querySelectorAll(".chart polyline").length === 3`)

	tab.Click("Reset offsets")
	tab.Type("position", "earliest")
	tab.Click("Preview")
	tab.WaitForText("This skips 0 records and repeats 6")
	if offsets := f.CommittedOffsets(f.group, f.topic); offsets[0] != 3 {
		f.t.Errorf("the preview moved the offsets to %v", offsets)
	}
	tab.Click("Reset offsets")
	tab.WaitForText("The offsets were reset", "Lag 10")
	f.assertLogged("console change", "reset")
}

func runSkipJob(f *fixture, tab *browsertest.Tab) {
	f.Produce(kafkatest.NewRecords(f.topic, "stuck", "next")...)
	f.startListener("consumer", func(_ context.Context, r *listener.Record[string]) error {
		if r.Value == "stuck" {
			return ack.Outage(errors.New("the account is locked"))
		}
		return nil
	}, listener.StallAfter(time.Second), listener.Backoff(50*time.Millisecond, 200*time.Millisecond))
	tab.Navigate(f.url + "?show=attention&search=" + f.group)
	tab.WaitForText("Stuck " + f.topic + "/0@0 after")
	tab.Click(f.group)
	tab.WaitForText(f.topic + "/0@0 Stuck")
	tab.Click("Skip…")
	tab.Click("Skip record")
	tab.WaitForText("It is now a dead letter")
	f.WaitCommittedAt(f.group, f.topic, 0, 2)
	if values := kafkatest.Values(f.Read(f.deadLetterTopic, 1)); fmt.Sprint(values) != "[stuck]" {
		f.t.Errorf("the dead letters are %q", values)
	}
	f.assertLogged("console change", "skip")
}

func runReplayJob(f *fixture, tab *browsertest.Tab) {
	var isFixed atomic.Bool
	var handledCount atomic.Int32
	f.Produce(kafkatest.NewRecords(f.topic, `{"order":1}`, `{"order":2}`, `{"order":3}`, `{"order":4}`, `{"order":5}`, "malformed")...)
	f.startListener("share", func(_ context.Context, r *listener.Record[string]) error {
		switch {
		case r.Value == "malformed":
			return ack.Permanent(errors.New("not an order"))
		case !isFixed.Load():
			return ack.Permanent(fmt.Errorf("order %d: card declined", r.Offset+1))
		}
		handledCount.Add(1)
		return nil
	}, listener.Concurrency(1))
	f.Read(f.deadLetterTopic, 6)
	isFixed.Store(true)
	confirmReplay := func(count string) {
		tab.WaitForText("This replays " + count)
		tab.Click("Replay " + count)
		tab.WaitForText("Finished", count+" replayed")
	}
	listURL := f.url + "dead-letters?topic=" + f.deadLetterTopic

	tab.Navigate(f.url + "group?name=" + f.group)
	tab.WaitForText("share.auto.offset.reset", "billing", "Dead letters 6")
	tab.Navigate(listURL)
	tab.WaitForText("order …: card declined hark.HandlerError "+f.group+" 5 0", "not an order")
	tab.Type("text", `"order":3`)
	tab.Click("Filter")
	tab.WaitForText("1 matching")
	tab.Click(f.deadLetterTopic)
	tab.WaitForText("order 3: card declined", `"order": 3`, "Produced as "+f.topic+"/0@2", "Failed in "+f.group)
	tab.Click("Replay")
	confirmReplay("1 dead letter")

	tab.Navigate(listURL + "&status=pending&error=declined")
	tab.WaitForText("4 matching")
	tab.WaitUntil(`[...document.getElementsByName("record")].slice(0, 2).map(box => box.click())`)
	tab.Click("Replay selected")
	confirmReplay("2 dead letters")

	tab.Navigate(listURL)
	tab.Click("order …: card declined")
	tab.Click("Replay all matching")
	tab.WaitForText("3 left out Replayed before")
	confirmReplay("2 dead letters")

	tab.Navigate(listURL)
	tab.WaitForText("6 matching, of which 5 replayed")
	kafkatest.WaitUntil(f.t, "the replayed records", func() bool { return handledCount.Load() == 5 })
	f.assertLogged("console change", "replay")
}

func runDelayedJob(f *fixture, tab *browsertest.Tab) {
	var isSnoozing atomic.Bool
	isSnoozing.Store(true)
	handled := make(chan int64, 10)
	f.Produce(kafkatest.NewRecords(f.topic, "first", "second")...)
	f.startListener("share", func(_ context.Context, r *listener.Record[string]) error {
		if isSnoozing.Load() {
			return ack.Snooze(time.Duration(r.Offset+1) * time.Hour)
		}
		handled <- r.Offset
		return nil
	})
	tab.Navigate(f.url + "delayed")
	tab.Click(f.group)
	tab.WaitForText("2 entries, by due time", "2 snoozed", f.topic+"/0@0 in 59 min")
	isSnoozing.Store(false)

	tab.Click("Cancel")
	tab.Click("Cancel entry")
	tab.WaitForText("The entry was cancelled", "1 entry, by due time")
	tab.Click("Run now")
	tab.Click("Run now")
	tab.WaitForText("The entry is due now", "No pending entries")
	if offset := kafkatest.ReceiveValue(f.t, "the entry to run", handled); offset != 1 || len(handled) > 0 {
		f.t.Errorf("offset %d and %d more records ran, expected only offset 1", offset, len(handled))
	}
	f.assertLogged("console change", "change delayed entry")
}

// runRecordsJob also shows that the console works by keyboard.
func runRecordsJob(f *fixture, tab *browsertest.Tab) {
	f.FillTopic(f.topic, 60)
	f.Produce(&kgo.Record{Topic: f.topic, Partition: 1, Key: []byte("customer-7"), Value: []byte("the last record")})
	tab.Navigate(f.url + "records?search=" + f.topic)
	tab.Click(f.topic)
	tab.WaitForText("the last record")
	tab.PressKey(browsertest.TabKey)
	tab.WaitUntil(`document.activeElement.innerText === "Skip to content" && getComputedStyle(document.activeElement).outlineStyle === "solid"`)

	tab.Type("from", "1h")
	tab.PressKey(browsertest.EnterKey)
	tab.WaitForText("Oldest first")
	tab.Click("Next")
	tab.WaitUntil(`document.querySelectorAll("tbody tr").length === 11`)

	tab.Type("key", "customer-7")
	tab.PressKey(browsertest.EnterKey)
	tab.WaitForText("1 record with this key")
	tab.Click("1@30")
	tab.WaitForText("the last record", "Download 15 bytes")
}

func runListenersJob(f *fixture, tab *browsertest.Tab) {
	f.FillTopic(f.topic, 1)
	release := make(chan struct{})
	defer close(release)
	f.startListener("consumer", func(context.Context, *listener.Record[string]) error { <-release; return nil }, listener.Concurrency(3))
	tab.Navigate(f.url + "listeners")
	tab.WaitForText("Running", "Busy handlers 1 of 3", "Oldest unsettled record "+f.topic+"/0@0")
	tab.Click("Pause")
	tab.Click("Pause")
	tab.WaitForText(f.group + " Paused")
	tab.Type("concurrency", "7")
	tab.Click("Set concurrency")
	tab.Click("Set concurrency to 7")
	tab.Click("Resume")
	tab.Click("Resume")
	tab.WaitForText(f.group+" Running", "1 of 7")
	if status := f.registry.Container(f.group).Status(); status.Concurrency != 7 || status.State != listener.StateRunning {
		f.t.Errorf("the listener is %s, with the concurrency %d", status.State, status.Concurrency)
	}
	f.assertLogged("console change", "change listener")
}

// runPresentationCheck shows markup as text, at a phone's width and in the dark scheme.
func runPresentationCheck(f *fixture, tab *browsertest.Tab) {
	const markup = `"><b id="markup">bold</b>`
	f.group += markup
	f.CreateTopic(f.deadLetterTopic, 1)
	f.Produce(f.buildDeadLetter(0, markup+strings.Repeat("x", 500), markup))
	const isNarrowText = `!document.getElementById("markup") && document.documentElement.scrollWidth <= 360`
	tab.Emulate(360, 700, "dark")

	tab.Navigate(f.url + "dead-letters?topic=" + f.deadLetterTopic)
	tab.WaitForText("1 matching", f.group)
	tab.WaitUntil(`getComputedStyle(document.body).backgroundColor === "rgb(13, 16, 23)"`)
	tab.Type("error", "half-typed")
	f.Produce(f.buildDeadLetter(1, markup, markup))
	tab.WaitForText("2 matching")
	tab.WaitUntil(`document.activeElement.value === "half-typed" && ` + isNarrowText) // a live update keeps the input

	tab.Click(f.deadLetterTopic + "/0@0")
	tab.WaitForText("key of "+markup, "header of "+markup, "stack of "+markup)
	tab.WaitUntil(isNarrowText)
}

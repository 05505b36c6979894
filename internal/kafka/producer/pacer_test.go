package producer

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// simulateStream returns the pause after each of requestCount requests that take
// roundTrip and leave pending messages.
func simulateStream(pacer *requestPacer, now *time.Time, requestCount int, roundTrip time.Duration, pending backlogSize) (pauses []time.Duration) {
	for range requestCount {
		sentAt := *now
		*now = now.Add(roundTrip)
		pause := pacer.computePause(sentAt, *now, pending)
		pauses, *now = append(pauses, pause), now.Add(pause)
	}
	return pauses
}

func TestPacerSpacesTheRequestsOfAStream(t *testing.T) {
	const roundTrip = 300 * time.Microsecond
	pacer, now := new(requestPacer), time.Now()
	pauses := simulateStream(pacer, &now, 200, roundTrip, backlogSize{messageCount: 100, byteCount: 30_000})
	var age time.Duration
	for i, pause := range pauses {
		if pause > age/streamAgeDivisor {
			t.Fatalf("pause %d is %v in a stream of %v", i, pause, age)
		}
		age += roundTrip + pause
	}
	if actual := pauses[len(pauses)-1] + roundTrip; actual != maxRequestInterval {
		t.Errorf("the last interval is %v, expected %v", actual, maxRequestInterval)
	}

	// Callers that all wait for their results end the stream.
	simulateStream(pacer, &now, 1, roundTrip, backlogSize{})
	if pause := simulateStream(pacer, &now, 1, roundTrip, backlogSize{messageCount: 100})[0]; pause != 0 {
		t.Errorf("a new stream starts with a pause of %v", pause)
	}
}

func TestPacerDelaysNothingElse(t *testing.T) {
	for name, test := range map[string]struct {
		roundTrip time.Duration
		pending   backlogSize
	}{
		"few messages":    {300 * time.Microsecond, backlogSize{minStreamMessages - 1, 1000}},
		"full requests":   {300 * time.Microsecond, backlogSize{1000, maxRequestBytes}},
		"long round trip": {maxRequestInterval, backlogSize{1000, 30_000}},
	} {
		now := time.Now()
		for i, pause := range simulateStream(new(requestPacer), &now, 1000, test.roundTrip, test.pending) {
			if pause != 0 {
				t.Fatalf("%s: pause %d is %v, expected none", name, i, pause)
			}
		}
	}
}

func TestOnlyAnAwaitedMessageEndsAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, topic := newSession(Connection{Settings: Settings{MaxMessageBytes: maxRequestBytes}}), newTopicBuffer("orders")
		defer s.cancel()
		broker := &brokerState{senderCount: 1, pauseEnded: make(chan struct{}, 1)} // this test is the sender
		topic.partitions = []*batchQueue{{topic: topic, leader: broker.id}}
		s.topics[topic.name], s.brokers[broker.id], s.hasWatchdog = topic, broker, true
		for observer, expected := range map[source.WriteObserver]time.Duration{new(testObserver): maxRequestInterval, make(resultChannel, 1): time.Millisecond} {
			start := time.Now()
			time.AfterFunc(time.Millisecond, func() {
				if err := s.enqueueMessage(t.Context(), &record.Message{Topic: topic.name}, observer); err != nil {
					t.Error(err)
				}
			})
			broker.waitForPause(maxRequestInterval)
			if actual := time.Since(start); actual != expected {
				t.Errorf("with a %T the pause took %v, expected %v", observer, actual, expected)
			}
		}
	})
}

package listenertest

import (
	"context"
	"slices"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// memorySource delivers its records once. It is its own Feed and Claim.
type memorySource struct{ records []listener.Raw }

func (s memorySource) Info() source.Info {
	var topics []string
	for _, r := range s.records {
		topics = append(topics, r.Topic)
	}
	return source.Info{Kind: "share", Group: "test", Topics: slices.Compact(topics), Order: listener.Unordered}
}

func (s memorySource) Open(_ context.Context, sink source.Sink) (source.Feed, error) {
	chunks := make([]*source.Chunk, len(s.records))
	for i, r := range s.records {
		chunks[i] = &source.Chunk{Records: []listener.Raw{r}, Claim: s, DeliveryLimit: deliveryLimit}
	}
	sink.Emit(monitor.Event{Kind: monitor.Assigned})
	sink.Deliver(chunks...)
	return s, nil
}

func (memorySource) Wake()                              {}
func (memorySource) Stop(context.Context)               {}
func (memorySource) Close(context.Context) error        { return nil }
func (memorySource) Settle(int, int, ack.Outcome)       {}
func (memorySource) Confirm(context.Context, int) error { return nil }

// memoryPublisher confirms every write.
type memoryPublisher struct{}

func (memoryPublisher) Ensure(context.Context, source.TopicSpec) (source.TopicInfo, error) {
	return source.TopicInfo{}, nil
}

func (memoryPublisher) Enqueue(_ context.Context, _ listener.Message, observer source.WriteObserver) error {
	observer.Complete(nil)
	return nil
}

func (memoryPublisher) Publish(context.Context, listener.Message) error { return nil }
func (memoryPublisher) Reopen()                                         {}
func (memoryPublisher) Close()                                          {}

package producer

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// Connection is the engine-specific part of a publisher, from the publisher's
// first use until its Close.
type Connection struct {
	// Router fails a request that has no response within about 15 seconds.
	Router kafka.Router

	// Close also fails the requests in flight.
	Close func()

	Settings
}

// Settings are the limits and the codec of a publisher.
type Settings struct {
	Compressor      kgo.Compressor // nil for no compression
	DeliveryTimeout time.Duration  // see source.TimeoutObserver
	MetadataMaxAge  time.Duration

	// MaxMessageBytes is just below the largest request that a broker accepts. For a
	// larger one it closes the connection, which looks like an outage.
	MaxMessageBytes int
}

// NewClient returns a client with opts, which has not connected yet, and the settings that opts give a publisher.
func NewClient(log *zap.Logger, opts []kgo.Opt) (*kgo.Client, Settings, error) {
	const requestOverhead, noTimeout = 512, 100 * 365 * 24 * time.Hour
	client, err := kafka.NewClient(log, slices.Concat(
		[]kgo.Opt{kgo.RecordDeliveryTimeout(DeliveryTimeout), kgo.RetryBackoffFn(func(failureCount int) time.Duration {
			return writeBackoff.ComputeDelay(max(failureCount, 1))
		})},
		opts,
		[]kgo.Opt{kgo.RequiredAcks(kgo.AllISRAcks())},
	)...)
	if err != nil {
		return nil, Settings{}, err
	}
	var settings Settings
	settings.Compressor, _ = client.OptValue(kgo.WithCompressor).(kgo.Compressor)
	settings.MetadataMaxAge, _ = client.OptValue(kgo.MetadataMaxAge).(time.Duration)
	settings.DeliveryTimeout, _ = client.OptValue(kgo.RecordDeliveryTimeout).(time.Duration)
	if settings.DeliveryTimeout == 0 {
		settings.DeliveryTimeout = noTimeout
	}
	maxWriteBytes, _ := client.OptValue(kgo.BrokerMaxWriteBytes).(int32)
	settings.MaxMessageBytes = int(maxWriteBytes - max(maxWriteBytes/100, requestOverhead))
	return client, settings, nil
}

// NewPublisher returns a publisher on franz-go that connects with opts when it is first used.
func NewPublisher(log *zap.Logger, opts ...kgo.Opt) source.Publisher {
	opts = slices.Clone(opts)
	return NewEnginePublisher(func() (Connection, error) {
		client, settings, err := NewClient(log, opts)
		if err != nil {
			return Connection{}, err
		}
		return Connection{Router: kafka.NewRouter(client), Close: client.Close, Settings: settings}, nil
	})
}

// NewEnginePublisher returns a publisher that calls connect, which does no I/O, at
// its first use and at its first use after each Reopen.
func NewEnginePublisher(connect func() (Connection, error)) source.Publisher {
	return &publisher{connect: connect}
}

// publisher is the engine-independent [source.Publisher].
type publisher struct {
	connect func() (Connection, error)

	mu       sync.Mutex // guards isClosed and the writes of session
	isClosed bool
	session  atomic.Pointer[session] // nil until first used, and after Close
}

func (p *publisher) Ensure(ctx context.Context, spec source.TopicSpec) (source.TopicInfo, error) {
	s, err := p.openSession()
	if err == nil {
		err = validateTopicName(spec.Name)
	}
	if err != nil {
		return source.TopicInfo{}, fmt.Errorf("preparing topic %q: %w", spec.Name, err)
	}
	return s.ensureTopic(ctx, spec)
}

func (p *publisher) Enqueue(ctx context.Context, m record.Message, observer source.WriteObserver) error {
	s, err := p.openSession()
	if err == nil {
		err = s.enqueueMessage(ctx, &m, observer)
	}
	return describeWriteError(m.Topic, err)
}

func (p *publisher) Publish(ctx context.Context, m record.Message) error {
	if err := ctx.Err(); err != nil {
		return describeWriteError(m.Topic, err)
	}
	result := make(resultChannel, 1)
	if err := p.Enqueue(ctx, m, result); err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return describeWriteError(m.Topic, markUnknownOutcome(ctx.Err()))
	}
}

// resultChannel is the observer of Publish. Its capacity is 1.
type resultChannel chan error

func (resultChannel) HasDeliveryTimeout() bool   { return true }
func (resultChannel) IsCancelled() bool          { return false }
func (resultChannel) ObserveRetry(string, error) {}
func (c resultChannel) Complete(err error)       { c <- err }

func (p *publisher) Close() {
	p.mu.Lock()
	p.isClosed = true
	s := p.session.Swap(nil)
	p.mu.Unlock()
	if s != nil {
		s.close()
	}
}

func (p *publisher) Reopen() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isClosed = false
}

func (p *publisher) openSession() (*session, error) {
	if s := p.session.Load(); s != nil {
		return s, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed {
		return nil, errPublisherClosed
	}
	if p.session.Load() == nil {
		conn, err := p.connect()
		if err != nil {
			return nil, err
		}
		p.session.Store(newSession(conn))
	}
	return p.session.Load(), nil
}

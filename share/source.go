package share

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// connectionIdleTimeout must exceed a throttle time, during which a share
// session's connection is idle: closing it would release every lock. It is just
// below the broker's default connections.max.idle.ms.
const connectionIdleTimeout = 9 * time.Minute

type groupSource struct {
	cfg           Config
	clientOptions []kgo.Opt
}

// NewSource is for package factory. It returns a share group as a source for a
// container, without connecting. Its error wraps [listener.ErrConfig] and lists
// every validation error.
func NewSource(cfg Config, clientOptions ...kgo.Opt) (source.Source, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	return &groupSource{cfg.withDefaults(), slices.Clone(clientOptions)}, nil
}

func (s *groupSource) Info() source.Info {
	return source.Info{Kind: "share", Group: s.cfg.Group, Topics: slices.Clone(s.cfg.Topics), Order: listener.Unordered}
}

func (s *groupSource) Open(ctx context.Context, sink source.Sink) (source.Feed, error) {
	hook := new(throttleHook)
	client, err := kafka.NewClient(sink.Logger(), buildClientOptions(s.clientOptions, hook)...)
	if err != nil {
		return nil, err
	}
	stateClient, err := kgo.NewClient(client.Opts()...)
	if err != nil {
		client.Close()
		return nil, err
	}
	clientID, _ := client.OptValue(kgo.ClientID).(string)
	hook.monitor.Store(kafka.NewThrottleMonitor(clientID, sink.Report))
	f := newFeed(s.cfg, client, stateClient, hook, sink)
	if err := f.joinGroup(ctx); err != nil {
		f.member.abortJoin(ctx)
		f.closeClient()
		return nil, fmt.Errorf("share group %q: %w", s.cfg.Group, err)
	}
	f.startLoops()
	return f, nil
}

// buildClientOptions surrounds userOptions with the member's defaults and hook.
func buildClientOptions(userOptions []kgo.Opt, hook kgo.Hook) []kgo.Opt {
	return slices.Concat([]kgo.Opt{kgo.ConnIdleTimeout(connectionIdleTimeout)}, userOptions, []kgo.Opt{kgo.WithHooks(hook)})
}

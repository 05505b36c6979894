package main

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// Hark gets only its concurrency and its order set.
var _ = addPeers(
	peer{name: "hark", kind: shareGroup, run: harkPeer{}.run},
	peer{name: "hark", kind: consumerGroup, run: harkPeer{}.run},
	peer{name: "hark on kafka-go", kind: consumerGroup, run: harkPeer{engine: kafkago.Engine{}}.run, supports: func(w workload) bool { return !w.HarkAndFranzOnly }},
	peer{name: "hark pull", kind: shareGroup, run: runHarkPull, supports: usesPull},
	peer{name: "hark pull", kind: consumerGroup, run: runHarkPull, supports: usesPull},
)

// harkPeer is a container on either group type.
type harkPeer struct {
	engine consumer.Engine
	opts   []listener.Option
}

func usesPull(w workload) bool { return w.Pull }

func newHarkConfig(j job) factory.Config {
	cluster := factory.Config{Brokers: j.Seeds, Options: j.dialOptions()}
	if j.Fail != "" || j.Task == taskLongJobs {
		cluster.Logger = zap.NewNop() // the peers log no failures either
	}
	return cluster
}

func newHarkHandler(h *handler) listener.Func[[]byte] {
	return func(_ context.Context, r *listener.Raw) error {
		err := h.handleRecord(r.Partition, r.Offset, r.Value)
		if err != nil && errors.Is(err, errPermanent) {
			return ack.Permanent(err)
		}
		return err
	}
}

func newShareConfig(j job) share.Config {
	return share.Config{Group: j.Group, Topics: []string{j.Topic}}
}

func newConsumerConfig(j job) consumer.Config {
	orders := map[order]consumer.Order{byPartition: consumer.ByPartition, byKey: consumer.ByKey, unordered: consumer.Unordered}
	return consumer.Config{Group: j.Group, Topics: []string{j.Topic}, Order: orders[j.Order], Transactional: j.Transactional}
}

func (k harkPeer) run(ctx context.Context, j job, h *handler) error {
	return k.runContainer(ctx, j, newHarkHandler(h), k.opts...)
}

func (k harkPeer) runContainer(ctx context.Context, j job, recordHandler listener.Handler, opts ...listener.Option) (err error) {
	opts = append([]listener.Option{listener.Concurrency(j.Handlers)}, opts...)
	var c *listener.Container
	if j.Kind == shareGroup {
		c, err = factory.NewShare(newHarkConfig(j)).Container(newShareConfig(j), recordHandler, opts...)
	} else {
		group := newConsumerConfig(j)
		group.Engine = k.engine
		c, err = factory.NewConsumer(newHarkConfig(j)).Container(group, recordHandler, opts...)
	}
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func runHarkPull(ctx context.Context, j job, h *handler) (err error) {
	var c interface {
		Poll(ctx context.Context, limit int) ([]listener.Delivery, error)
		Close(ctx context.Context) error
	}
	if j.Kind == shareGroup {
		c, err = factory.NewShare(newHarkConfig(j)).Consumer(ctx, newShareConfig(j))
	} else {
		c, err = factory.NewConsumer(newHarkConfig(j)).Consumer(ctx, newConsumerConfig(j))
	}
	if err != nil {
		return err
	}
	for err == nil {
		var polled []listener.Delivery
		polled, err = c.Poll(ctx, 500)
		for i := range polled {
			d := &polled[i]
			err = errors.Join(err, h.handleRecord(d.Partition, d.Offset, d.Value), d.Accept())
		}
	}
	if closeErr := c.Close(context.Background()); closeErr != nil {
		return closeErr
	}
	return err
}

//go:build unix

package main

import (
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/scripts/chaosrun/check"
	"github.com/hark-go/hark/share"
)

// listenerType is a group type and engine under test. A run has one group of each.
type listenerType struct {
	name       string
	guarantees check.Group
	run        func(context.Context, *worker, factory.Config, listener.Option) error

	isJob bool // it reads a topic that was filled beforehand
}

var listenerTypes = []listenerType{
	{name: "share", guarantees: check.Group{IsShare: true}, run: runShare},
	{name: "franz", guarantees: check.Group{Order: check.ByKey}, run: newConsumerRunner(consumer.Config{Order: consumer.ByKey})},
	{name: "kip848", guarantees: check.Group{Order: check.ByPartition}, run: newConsumerRunner(consumer.Config{Balance: consumer.ServerSide})},
	{name: "kafkago", guarantees: check.Group{Order: check.ByKey}, run: newConsumerRunner(consumer.Config{Order: consumer.ByKey, Engine: kafkago.Engine{}})},
	{name: "batch", guarantees: check.Group{Order: check.ByPartition}, run: runJob, isJob: true},
	{
		name: "transactional", guarantees: check.Group{Order: check.ByKey, IsTransactional: true},
		run: newConsumerRunner(consumer.Config{Order: consumer.ByKey, Transactional: true}),
	},
}

// findListenerType returns nil if types has none with name.
func findListenerType(types []listenerType, name string) *listenerType {
	if i := slices.IndexFunc(types, func(k listenerType) bool { return k.name == name }); i >= 0 {
		return &types[i]
	}
	return nil
}

func formatMillis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// findTenant gives one tenant three quarters of the keys, and each other key a tenant of its own.
func findTenant(r *listener.Raw) string {
	return strconv.Itoa(max(int(r.Key[0])-keysPerPartition*3/4+1, 0))
}

func runShare(ctx context.Context, w *worker, cluster factory.Config, options listener.Option) error {
	if w.Profile.UsesDefaults {
		options = listener.Options(options, listener.FairBy(findTenant))
	}
	return w.runShareListener(ctx, cluster, w.newHandler(), options)
}

func (w *worker) runShareListener(ctx context.Context, cluster factory.Config, handler listener.Handler, options listener.Option) error {
	config := share.Config{Group: w.Group, Topics: w.Topics}
	if !w.Profile.UsesDefaults {
		config.GroupSettings = map[string]string{
			"share.record.lock.duration.ms": formatMillis(w.Profile.LockDuration),
			"share.session.timeout.ms":      formatMillis(w.Profile.SessionTimeout),
		}
	}
	c, err := factory.NewShare(cluster).Container(config, handler, options)
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func newConsumerRunner(config consumer.Config) func(context.Context, *worker, factory.Config, listener.Option) error {
	return func(ctx context.Context, w *worker, cluster factory.Config, options listener.Option) error {
		return w.runConsumerListener(ctx, cluster, config, w.newHandler(), options)
	}
}

func (w *worker) runConsumerListener(ctx context.Context, cluster factory.Config, config consumer.Config, handler listener.Handler, options listener.Option) error {
	config.Group, config.Topics = w.Group, w.Topics
	if !w.Profile.UsesDefaults {
		config.SessionTimeout, config.RebalanceTimeout = w.Profile.SessionTimeout, w.Profile.RebalanceTimeout
		config.HeartbeatInterval, config.RefreshInterval = 300*time.Millisecond, time.Second
	}
	c, err := factory.NewConsumer(cluster).Container(config, handler, options)
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

// Until commandProceed, a job is rate-limited so that it runs as long as the faults.
const (
	chunkRecords  = 50
	chunkDuration = 100 * time.Millisecond
	jobRate       = partitionCount * chunkRecords * int(time.Second/chunkDuration)
)

func runJob(ctx context.Context, w *worker, cluster factory.Config, options listener.Option) error {
	config := batch.Config{Name: w.Group, Topics: w.Topics, StateTopic: w.Topics[0] + stateSuffix, SkipLimit: math.MaxInt32}
	if !w.Profile.UsesDefaults {
		config.SessionTimeout, config.RebalanceTimeout = w.Profile.SessionTimeout, w.Profile.RebalanceTimeout
	}
	if !w.Blocked {
		config.MaxBufferedBytes = mebibyte // so that it keeps fetching during the faults
	}
	job, err := factory.NewConsumer(cluster).Job(config)
	if err != nil {
		return err
	}
	err = batch.Run(ctx, job, w.handleChunk, options, listener.BatchLimits(chunkRecords, 0, 0))
	if err = ignoreErrors(err, batch.ErrFinished, context.Cause(ctx)); err == nil {
		<-ctx.Done()
	}
	return err
}

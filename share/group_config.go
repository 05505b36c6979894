package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/listener"
)

const (
	groupLimitSetting  = "share.delivery.count.limit" // from Kafka 4.3
	brokerLimitSetting = "group.share.delivery.count.limit"
	windowSetting      = "share.partition.max.record.locks" // from Kafka 4.3

	defaultDeliveryLimit = 5  // also the lowest upper bound that a broker can have
	maxDeliveryLimit     = 25 // the highest
)

// maxLimitAge is how old the delivery limit may be when it is applied to a redelivered record.
const maxLimitAge = time.Second

// groupConfig caches the group's kafka.Configs as the brokers apply them. It is safe
// for concurrent use.
type groupConfig struct {
	cfg    Config
	client *kgo.Client
	log    *zap.Logger

	deliveryLimit    atomic.Int32
	window           atomic.Int64 // the offsets of a partition that may be in flight
	startsAtEarliest atomic.Bool
	readsUncommitted atomic.Bool

	readAt   atomic.Pointer[time.Time]
	isDenied atomic.Bool // the user may not read the limit

	overstatedWarning, boundsWarning sync.Once
}

func newGroupConfig(cfg Config, client *kgo.Client, log *zap.Logger) *groupConfig {
	c := &groupConfig{cfg: cfg, client: client, log: log}
	c.window.Store(defaultWindow)
	return c
}

// refreshLimits reads the delivery limit and the other settings from any broker.
// Too high a limit would let the broker drop records with no dead letter.
func (c *groupConfig) refreshLimits(ctx context.Context) error { return c.refreshFrom(ctx, c.client) }

// refreshIfOlder refreshes from broker unless the values are younger than maxAge.
// A failure keeps them. It requires an earlier refreshLimits.
func (c *groupConfig) refreshIfOlder(ctx context.Context, broker int32, maxAge time.Duration) {
	if !c.isDenied.Load() && time.Since(*c.readAt.Load()) >= maxAge {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		_ = c.refreshFrom(ctx, c.client.Broker(int(broker)))
	}
}

func (c *groupConfig) refreshFrom(ctx context.Context, broker kmsg.Requestor) error {
	if c.cfg.DeliveryLimit > 0 && c.isDenied.Load() {
		return nil
	}
	c.readAt.Store(new(time.Now()))
	configured := int32(min(c.cfg.DeliveryLimit, maxDeliveryLimit))
	limit, err := c.readDeliveryLimit(ctx, broker)
	isDenied := errors.Is(kafka.ClassifyError(err), listener.ErrAuthorization)
	c.isDenied.Store(isDenied)
	switch {
	case err == nil:
		if configured > limit {
			c.overstatedWarning.Do(func() {
				c.log.Warn("share.Config.DeliveryLimit exceeds the broker's delivery limit, which is used instead",
					zap.Int("stated", c.cfg.DeliveryLimit), zap.Int32("limit", limit))
			})
		} else if configured > 0 {
			limit = configured
		}
		c.deliveryLimit.Store(limit)
	case configured > 0:
		c.deliveryLimit.CompareAndSwap(0, configured)
	case !isDenied:
		return err
	case !c.cfg.KeepGroupSettings:
		return fmt.Errorf("%w: the delivery limit cannot be read: either grant DescribeConfigs on the group (before Kafka 4.3, on the cluster too), "+
			"or state the limit in share.Config.DeliveryLimit: %w", listener.ErrAuthorization, err)
	case c.deliveryLimit.CompareAndSwap(0, defaultDeliveryLimit):
		c.log.Warn("the delivery limit cannot be read, so Kafka's default is assumed: set share.Config.DeliveryLimit",
			zap.Int("limit", defaultDeliveryLimit))
	}
	return nil
}

// readDeliveryLimit also notes the group's other settings, which come in the same response.
func (c *groupConfig) readDeliveryLimit(ctx context.Context, broker kmsg.Requestor) (int32, error) {
	configs, err := kafka.FetchConfigs(ctx, broker, kmsg.ConfigResourceTypeGroupConfig, c.cfg.Group,
		groupLimitSetting, windowSetting, offsetResetSetting, isolationSetting)
	if err != nil {
		return 0, err
	}
	c.startsAtEarliest.Store(strings.EqualFold(configs.Value(offsetResetSetting), "earliest"))
	c.readsUncommitted.Store(strings.EqualFold(configs.Value(isolationSetting), "read_uncommitted"))
	readBounds := sync.OnceValues(func() ([]kafka.Configs, error) { return c.describeBrokers(ctx) })

	if window := parseSetting(configs[windowSetting].Value); window > 0 {
		if configs[windowSetting].Source == kmsg.ConfigSourceGroupConfig {
			brokers, _ := readBounds() // without them, the stored value is the best estimate
			window = clampToBrokers(window, brokers, "partition.max.record.locks")
		}
		c.window.Store(window)
	}

	setting := configs[groupLimitSetting]
	if setting.Value == nil {
		brokers, err := readBounds()
		if err != nil {
			return 0, err
		}
		if setting = brokers[0][brokerLimitSetting]; setting.Value == nil {
			return 0, fmt.Errorf("%w: the broker does not report its %s: state it in share.Config.DeliveryLimit", listener.ErrUnsupported, brokerLimitSetting)
		}
	}
	limit := parseSetting(setting.Value)
	if limit < 2 || limit > math.MaxInt16 {
		return 0, fmt.Errorf("%w: the broker's delivery limit is %q, not 2 or more", listener.ErrUnsupported, *setting.Value)
	}
	// DescribeConfigs returns a group's stored value, but a broker applies it within
	// its own bounds, which an operator may have lowered since.
	safeLimit := int64(defaultDeliveryLimit)
	for _, synonym := range setting.ConfigSynonyms {
		if synonym.Name == brokerLimitSetting && synonym.Source != kmsg.ConfigSourceDefaultConfig {
			safeLimit = max(safeLimit, parseSetting(synonym.Value))
		}
	}
	if setting.Source != kmsg.ConfigSourceGroupConfig || limit <= safeLimit {
		return int32(limit), nil
	}
	brokers, err := readBounds()
	switch {
	case !errors.Is(kafka.ClassifyError(err), listener.ErrAuthorization):
		return int32(clampToBrokers(limit, brokers, "delivery.count.limit")), err
	case c.cfg.DeliveryLimit > 0:
		return int32(limit), nil
	}
	c.boundsWarning.Do(func() {
		c.log.Warn("the broker's upper bound of the delivery limit cannot be read, so a limit that it cannot clamp is used: "+
			"grant DescribeConfigs on the cluster, or set share.Config.DeliveryLimit", zap.Int64("stored", limit), zap.Int64("limit", safeLimit))
	})
	return int32(safeLimit), nil
}

// describeBrokers returns the share settings of the brokers that respond, or an
// error if none does. They differ during a rolling restart.
func (c *groupConfig) describeBrokers(ctx context.Context) ([]kafka.Configs, error) {
	cluster, err := kafka.FetchMetadata(ctx, c.client)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout/2)
	defer cancel()
	results, errs := make([]kafka.Configs, len(cluster.Brokers)), make([]error, len(cluster.Brokers))
	var requests sync.WaitGroup
	for i, b := range cluster.Brokers {
		requests.Go(func() {
			results[i], errs[i] = kafka.FetchConfigs(ctx, c.client.Broker(int(b.NodeID)), kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(b.NodeID)),
				brokerLimitSetting, maxBoundPrefix+"delivery.count.limit",
				minBoundPrefix+"partition.max.record.locks", maxBoundPrefix+"partition.max.record.locks")
		})
	}
	requests.Wait()
	results = slices.DeleteFunc(results, func(s kafka.Configs) bool { return s == nil })
	if len(results) == 0 {
		return nil, cmp.Or(errors.Join(errs...), listener.ErrUnreachable)
	}
	return results, nil
}

const minBoundPrefix, maxBoundPrefix = "group.share.min.", "group.share.max."

// clampToBrokers returns the lowest value that any of brokers applies for a
// group's value. suffix names the setting after minBoundPrefix and maxBoundPrefix.
func clampToBrokers(value int64, brokers []kafka.Configs, suffix string) int64 {
	lowest := value
	for i, broker := range brokers {
		applied := max(value, parseSetting(broker[minBoundPrefix+suffix].Value))
		if upperBound := parseSetting(broker[maxBoundPrefix+suffix].Value); upperBound > 0 {
			applied = min(applied, upperBound)
		}
		if i == 0 || applied < lowest {
			lowest = applied
		}
	}
	return lowest
}

// parseSetting returns 0 unless value is an integer.
func parseSetting(value *string) int64 {
	if value == nil {
		return 0
	}
	number, _ := strconv.ParseInt(*value, 10, 64)
	return number
}

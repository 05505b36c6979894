package share

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hark-go/hark/internal/topicname"
	"github.com/hark-go/hark/listener"
)

// Config says which share group to join. Group and Topics are required.
type Config struct {
	Group  string
	Topics []string

	// GroupSettings are set on the broker if the group is new, each only where
	// the operator has not set it. They add to or replace the defaults:
	// share.auto.offset.reset=earliest and share.isolation.level=read_committed.
	GroupSettings map[string]string

	// KeepGroupSettings leaves the group's settings unchanged, so that no permission to
	// read or alter them is needed. Unless the operator has set them, a new group
	// then skips the records that exist already, and reads aborted ones.
	KeepGroupSettings bool

	// DeliveryLimit tells Hark the broker's delivery limit, for a user who may not
	// read it. It does not change the limit. Where Hark can read the limit, it
	// uses the lower of the two. Where it cannot, a value above the real one loses
	// records that keep failing, and Hark assumes Kafka's default window of 2,000
	// offsets a partition.
	DeliveryLimit int

	// MaxInFlight caps the records that this member holds, pending and retrying
	// ones included. The default is 50,000. The broker also caps each partition.
	MaxInFlight int

	// MaxInFlightBytes caps their keys, values and headers. The default is 64 MiB.
	// Up to 256 KiB of adjacent records count until the last of them is settled. One fetch may exceed either limit.
	// The fetch responses that unfinished records keep in memory may total the same amount again.
	MaxInFlightBytes int
}

func (c Config) validate() error {
	var validationErrors []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			validationErrors = append(validationErrors, fmt.Errorf(format, args...))
		}
	}
	check(strings.TrimSpace(c.Group) != "", "Group is empty")
	check(len(c.Group) <= 1<<15-1, "Group is longer than Kafka allows")
	check(len(c.Topics) > 0, "Topics is empty")
	for _, topic := range c.Topics {
		validationErrors = append(validationErrors, topicname.Validate(topic))
	}
	check(!c.KeepGroupSettings || len(c.GroupSettings) == 0, "GroupSettings and KeepGroupSettings exclude each other")
	check(c.DeliveryLimit == 0 || c.DeliveryLimit >= 2, "DeliveryLimit must be at least 2, not %d", c.DeliveryLimit)
	check(c.MaxInFlight >= 0, "MaxInFlight must not be negative, not %d", c.MaxInFlight)
	check(c.MaxInFlightBytes >= 0, "MaxInFlightBytes must not be negative, not %d", c.MaxInFlightBytes)
	if err := errors.Join(validationErrors...); err != nil {
		return fmt.Errorf("share group %.100q: %w:\n%w", c.Group, listener.ErrConfig, err)
	}
	return nil
}

// withDefaults returns a copy with the defaults filled in.
func (c Config) withDefaults() Config {
	c.Topics = slices.Compact(slices.Sorted(slices.Values(c.Topics)))
	settings := map[string]string{
		offsetResetSetting: "earliest",
		isolationSetting:   "read_committed",
	}
	maps.Copy(settings, c.GroupSettings)
	c.GroupSettings = settings
	c.MaxInFlight = cmp.Or(c.MaxInFlight, 50_000)
	c.MaxInFlightBytes = cmp.Or(c.MaxInFlightBytes, 64<<20)
	return c
}

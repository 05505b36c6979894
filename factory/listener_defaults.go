package factory

import (
	"fmt"
	"maps"
	"time"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/clientprops"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// applyConsumerDefaults fills the unset fields of group from defaults, which come from
// a properties file or the environment. Retry groups and batch jobs do not use it,
// because they must read every record.
func applyConsumerDefaults(group consumer.Config, defaults clientprops.ConsumerDefaults) (consumer.Config, error) {
	group.ReadUncommitted = group.ReadUncommitted || defaults.ReadUncommitted
	if group.Start != (consumer.Position{}) {
		return group, nil
	}
	switch defaults.Reset.Strategy {
	case "", clientprops.ResetEarliest:
	case clientprops.ResetLatest:
		group.Start = consumer.Latest()
	case clientprops.ResetNone:
		return group, newResetNoneError("consumer.Config.Start")
	default:
		group.Start = consumer.AtTime(time.Now().Add(-defaults.Reset.Age))
	}
	return group, nil
}

// applyShareDefaults is [applyConsumerDefaults] for a share group.
func applyShareDefaults(group share.Config, defaults clientprops.ConsumerDefaults) (share.Config, error) {
	const resetSetting = "share.auto.offset.reset"
	if group.KeepGroupSettings {
		return group, nil
	}
	settings := map[string]string{}
	if strategy := defaults.ShareReset.Strategy; strategy != "" {
		settings[resetSetting] = strategy
	}
	if defaults.ReadUncommitted {
		settings["share.isolation.level"] = "read_uncommitted"
	}
	maps.Copy(settings, group.GroupSettings)
	if defaults.ShareReset.Strategy == clientprops.ResetNone && group.GroupSettings[resetSetting] == "" {
		return group, newResetNoneError(resetSetting + " in share.Config.GroupSettings")
	}
	group.GroupSettings = settings
	return group, nil
}

func newResetNoneError(override string) error {
	return fmt.Errorf("%w: auto.offset.reset=none is not supported, since a partition without a committed offset "+
		"needs a start position: change it to earliest or latest, or set %s", listener.ErrConfig, override)
}

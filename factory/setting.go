package factory

import (
	"fmt"
	"slices"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// Setting is configuration that tags cannot express. It applies to every listener,
// unless it is passed to [For].
type Setting struct {
	options  []listener.Option
	share    func(*share.Config)
	consumer func(*consumer.Config)
	named    map[string][]Setting
}

// Options sets listener options. For all listeners they are defaults, which a
// tag overrides. In [For] they override the tags.
func Options(opts ...listener.Option) Setting { return Setting{options: opts} }

// ShareConfig changes the config of share-group listeners, after their tags are applied.
func ShareConfig(change func(*share.Config)) Setting { return Setting{share: change} }

// ConsumerConfig changes the config of consumer-group listeners, after their tags are
// applied.
func ConsumerConfig(change func(*consumer.Config)) Setting { return Setting{consumer: change} }

// For applies settings only to the listener with this name, after the common settings.
func For(name string, settings ...Setting) Setting {
	return Setting{named: map[string][]Setting{name: settings}}
}

// settingSet is a list of Settings, grouped by the listeners that they apply to.
type settingSet struct {
	common []Setting            // for every listener
	byName map[string][]Setting // the arguments of For, by listener name
}

func groupSettings(settings []Setting) settingSet {
	set := settingSet{byName: map[string][]Setting{}}
	for _, s := range settings {
		if s.named == nil {
			set.common = append(set.common, s)
		}
		for name, nested := range s.named {
			set.byName[name] = append(set.byName[name], nested...)
		}
	}
	return set
}

// applyTo changes the group config of d, and returns the listener's options in
// ascending precedence: the common settings, the tags, then For. The options are
// valid even with an error, which reports a misplaced Setting.
func (set settingSet) applyTo(d *declaration) (opts []listener.Option, err error) {
	named, isShare := set.byName[d.name], d.isValid["share"]
	for _, s := range set.common {
		opts = append(opts, s.options...)
	}
	opts = append(opts, d.options...)
	for _, s := range named {
		opts = append(opts, s.options...)
		if s.named != nil {
			err = fmt.Errorf("For(%q) contains another For", d.name)
		}
		if isShare && s.consumer != nil || !isShare && s.share != nil {
			err = fmt.Errorf("For(%q) changes the config of the other group type", d.name)
		}
	}
	for _, s := range slices.Concat(set.common, named) {
		if isShare && s.share != nil {
			s.share(&d.share)
		}
		if !isShare && s.consumer != nil {
			s.consumer(&d.consumer)
		}
	}
	return append(opts, listener.Name(d.name)), err
}

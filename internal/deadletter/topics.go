package deadletter

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/topicname"
)

const (
	day = 24 * time.Hour

	minDeadLetterRetention = 30 * day

	// MaxRetryDelay keeps the multiples of a delay from overflowing a Duration.
	MaxRetryDelay = 50 * 365 * day
)

// Topics names the topics that one listener reads and writes. It does not change
// after the container is built.
type Topics struct {
	Group   string
	Sources []string // nil for a subscription pattern

	NameDeadLetterTopic func(sourceTopic string) string
	IsDiscarding        bool // the listener writes no dead letters
	RetryDelays         []time.Duration
	Outputs             []func(topic string) bool // each matches topics that the handler writes to
}

// RetryGroup returns the consumer group that reads the retry topics.
func (t *Topics) RetryGroup() string { return t.Group + "-retry" }

// nameRetryTopic returns the topic for RetryDelays[delayIndex].
func (t *Topics) nameRetryTopic(sourceTopic string, delayIndex int) string {
	if slices.Min(t.RetryDelays) == slices.Max(t.RetryDelays) {
		return sourceTopic + "-retry"
	}
	return sourceTopic + "-retry-" + strconv.FormatInt(t.RetryDelays[delayIndex].Milliseconds(), 10)
}

// MapRetryTopics returns the retry topics of Sources by name.
func (t *Topics) MapRetryTopics() map[string]RetryTopic {
	topics := map[string]RetryTopic{}
	for _, sourceTopic := range t.Sources {
		for delayIndex, delay := range t.RetryDelays {
			topics[t.nameRetryTopic(sourceTopic, delayIndex)] = RetryTopic{sourceTopic, delay}
		}
	}
	return topics
}

func (t *Topics) buildDeadLetterSpec(sourceTopic string) source.TopicSpec {
	return source.TopicSpec{
		Name: t.NameDeadLetterTopic(sourceTopic), Source: sourceTopic,
		Retention: minDeadLetterRetention, MinRetention: minDeadLetterRetention, InheritRetention: true,
	}
}

// ValidateNames returns why Kafka would refuse the name of the dead-letter topic
// or of a retry topic of sourceTopic, or nil.
func (t *Topics) ValidateNames(sourceTopic string) error {
	var deadLetterErr, retryErr error
	if !t.IsDiscarding {
		if err := topicname.Validate(t.NameDeadLetterTopic(sourceTopic)); err != nil {
			deadLetterErr = fmt.Errorf("the dead-letter topic of %q: %w (set DeadLetterTopic to return a valid name)", sourceTopic, err)
		}
	}
	for delayIndex := range t.RetryDelays {
		if err := topicname.Validate(t.nameRetryTopic(sourceTopic, delayIndex)); err != nil {
			retryErr = fmt.Errorf("a retry topic of %q: %w (remove RetryTopics, or use a shorter topic name)", sourceTopic, err)
		}
	}
	return errors.Join(deadLetterErr, retryErr)
}

// SelectSources returns a copy of topics, which match a subscription pattern,
// without those that the listener writes to and those that fail ValidateNames.
// invalid has the errors of the latter.
func (t *Topics) SelectSources(topics []string, matchesPattern func(string) bool) (selected []string, invalid map[string]error) {
	deadLetterTopics, invalid := map[string]bool{}, map[string]error{}
	for _, topic := range topics {
		if name := t.NameDeadLetterTopic(topic); name != topic {
			deadLetterTopics[name] = true
		}
	}
	selected = slices.DeleteFunc(slices.Clone(topics), func(topic string) bool {
		if deadLetterTopics[topic] || t.hasAbsentSource(topic, matchesPattern) ||
			slices.ContainsFunc(t.Outputs, func(isOutput func(string) bool) bool { return isOutput(topic) }) {
			return true
		}
		err := t.ValidateNames(topic)
		if err != nil {
			invalid[topic] = err
		}
		return err != nil
	})
	return selected, invalid
}

// hasAbsentSource reports whether topic is the dead-letter topic of a source
// that was deleted or is yet to be created. It recognizes a naming function that
// adds a prefix or a suffix, and one that returns a constant.
func (t *Topics) hasAbsentSource(topic string, matchesPattern func(string) bool) bool {
	name := t.NameDeadLetterTopic(topic)
	if name == topic {
		return t.NameDeadLetterTopic(topic+"_") == topic // false for the identity
	}
	prefix, suffix, found := strings.Cut(name, topic)
	sourceTopic := strings.TrimSuffix(strings.TrimPrefix(topic, prefix), suffix)
	return found && sourceTopic != "" && matchesPattern(sourceTopic) && t.NameDeadLetterTopic(sourceTopic) == topic
}

// RetryTopic is a topic that has the retries of the topic Source.
type RetryTopic struct {
	Source string
	delay  time.Duration // zero for an earlier retry topic
}

func (r RetryTopic) buildSpec(name string) source.TopicSpec {
	return source.TopicSpec{Name: name, Source: r.Source, Retention: 3*r.delay + 7*day, MinRetention: 2 * r.MaxRecordAge()}
}

// MaxRecordAge is the age at which a retry that is not yet due is written to
// the topic again, so that retention does not delete it.
func (r RetryTopic) MaxRecordAge() time.Duration { return r.delay + day/2 }

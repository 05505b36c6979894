package factory

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/topicname"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// declaration is the listener configuration parsed from the tags of one field.
type declaration struct {
	name          string
	share         share.Config
	consumer      consumer.Config
	options       []listener.Option
	autostart     bool
	declaredTopic Topic // what the create-topics tag declares for each of the topics, without a Name

	isValid map[string]bool // has an entry for each tag key that is present
}

// tagSetters applies the value of each tag key.
var tagSetters = map[string]func(d *declaration, value string) error{
	"name":    func(d *declaration, v string) error { d.name = v; return nil },
	"share":   func(d *declaration, v string) error { d.share.Group = v; return nil },
	"group":   func(d *declaration, v string) error { d.consumer.Group = v; return nil },
	"pattern": func(d *declaration, v string) error { d.consumer.Pattern = v; return nil },
	"topics": func(d *declaration, v string) error {
		topics, err := parseList(v, func(topic string) (string, error) { return topic, topicname.Validate(topic) })
		d.share.Topics, d.consumer.Topics = topics, topics
		return err
	},
	"order": func(d *declaration, v string) (err error) {
		d.consumer.Order, err = parseChoice(v, map[string]listener.Order{"partition": listener.ByPartition, "key": listener.ByKey, "none": listener.Unordered})
		return err
	},
	"start": func(d *declaration, v string) (err error) {
		d.consumer.Start, err = parseChoice(v, map[string]consumer.Position{"earliest": consumer.Earliest(), "latest": consumer.Latest()})
		d.share.GroupSettings = map[string]string{"share.auto.offset.reset": strings.ToLower(v)}
		return err
	},
	"max-in-flight": func(d *declaration, v string) error {
		n, err := parseCount(v)
		d.share.MaxInFlight, d.consumer.MaxInFlight = n, n
		return err
	},
	"autostart": func(d *declaration, v string) (err error) {
		d.autostart, err = parseBool(v)
		return err
	},
	"transactional": func(d *declaration, v string) (err error) {
		d.consumer.Transactional, err = parseBool(v)
		return err
	},
	"strict-attempts": func(d *declaration, v string) error {
		isStrict, err := parseBool(v)
		if isStrict {
			d.options = append(d.options, listener.StrictAttempts())
		}
		return err
	},
	"create-topics": func(d *declaration, v string) (err error) {
		d.declaredTopic, err = parseTopicSize(v)
		return err
	},
	"fair-by":                 newOptionSetter(parseTenantSource, listener.FairBy),
	"max-concurrency-per-key": newOptionSetter(parseCount, listener.MaxConcurrencyPerKey),
	"concurrency":             newOptionSetter(parseCount, listener.Concurrency),
	"attempts":                newOptionSetter(parseCount, listener.Attempts),
	"time-limit":              newOptionSetter(parseDuration, listener.TimeLimit),
	"drain-timeout":           newOptionSetter(parseDuration, listener.DrainTimeout),
	"backoff":                 newOptionSetter(parseBackoffRange, func(ds []time.Duration) listener.Option { return listener.Backoff(ds[0], ds[len(ds)-1]) }),
	"retry-topics":            newOptionSetter(parseDurations, func(ds []time.Duration) listener.Option { return listener.RetryTopics(ds...) }),
	"on-failure":              newOptionSetter(parseRecovery, listener.OnFailure),
	"dlt":                     newOptionSetter(parseTopicTemplate, listener.DeadLetterTopic),
	"batch-size":              newOptionSetter(parseCount, func(n int) listener.Option { return listener.BatchLimits(n, 0, 0) }),
	"batch-bytes":             newOptionSetter(parseCount, func(n int) listener.Option { return listener.BatchLimits(0, n, 0) }),
	"batch-wait":              newOptionSetter(parseDuration, func(d time.Duration) listener.Option { return listener.BatchLimits(0, 0, d) }),
}

// parseDeclaration parses the struct tag text of the named field, and returns all
// validation errors, which may include nils.
func parseDeclaration(field, text string, allowsBatchTags bool) (*declaration, []error) {
	d := &declaration{name: field, autostart: true, isValid: map[string]bool{}}
	tags, syntaxErr := parseTags(text)
	validationErrors := []error{syntaxErr}
	for _, t := range tags {
		validationErrors = append(validationErrors, d.applyTag(t, allowsBatchTags))
	}
	addErrorIf := func(isInvalid bool, message string) {
		if isInvalid {
			validationErrors = append(validationErrors, errors.New(message))
		}
	}
	addErrorIf(d.hasTag("share") && d.hasTag("group"), "it has both share and group tags: choose one group type")
	addErrorIf(d.hasTag("share") && d.hasTag("order"), "a share group has no order: remove the order tag, or use a consumer group (the group tag)")
	addErrorIf(d.hasTag("share") && d.consumer.Transactional, "a share group cannot be transactional, since Kafka has no transactional "+
		"acknowledgments: use a consumer group (the group tag), or package inbox for writes to SQL")
	addErrorIf(d.hasTag("share") && d.hasTag("pattern"), "a share group takes no pattern: name its topics")
	addErrorIf(d.hasTag("create-topics") && !d.hasTag("topics"), "the create-topics tag needs a topics tag, which names them")
	// After a syntax error the group tag may be in the unparsed remainder.
	addErrorIf(syntaxErr == nil && !d.hasTag("share") && !d.hasTag("group"), `it has no group: add share:"name" for a share group or group:"name" for a consumer group`)
	return d, validationErrors
}

func (d *declaration) hasTag(key string) bool {
	_, ok := d.isValid[key]
	return ok
}

func (d *declaration) applyTag(t tag, allowsBatchTags bool) error {
	set := tagSetters[t.key]
	switch {
	case set == nil:
		return fmt.Errorf("unknown tag %q: %s", t.key, formatSuggestion(t.key, slices.Sorted(maps.Keys(tagSetters))))
	case d.hasTag(t.key):
		return fmt.Errorf("tag %s is given twice", t.key)
	case strings.HasPrefix(t.key, "batch-") && !allowsBatchTags:
		return fmt.Errorf("tag %s needs a listener.Batch", t.key)
	}
	value, err := expandPlaceholders(t.value, os.Getenv)
	value = strings.TrimSpace(value)
	if err == nil && value == "" {
		err = errors.New("the value is empty")
	}
	if err == nil {
		err = set(d, value)
	}
	d.isValid[t.key] = err == nil
	if err != nil {
		return fmt.Errorf("tag %s:%q: %w", t.key, t.value, err)
	}
	return nil
}

func newOptionSetter[T any](parse func(string) (T, error), build func(T) listener.Option) func(*declaration, string) error {
	return func(d *declaration, text string) error {
		value, err := parse(text)
		if err == nil {
			d.options = append(d.options, build(value))
		}
		return err
	}
}

func parseChoice[T any](text string, choices map[string]T) (T, error) {
	value, ok := choices[strings.ToLower(text)]
	if !ok {
		return value, fmt.Errorf("%q is unknown: %s", text, formatSuggestion(text, slices.Sorted(maps.Keys(choices))))
	}
	return value, nil
}

func parseBool(text string) (bool, error) {
	return parseChoice(text, map[string]bool{"true": true, "false": false})
}

func parseList[T any](text string, parse func(string) (T, error)) (values []T, err error) {
	for item := range strings.SplitSeq(text, ",") {
		value, itemErr := parse(strings.TrimSpace(item))
		values, err = append(values, value), errors.Join(err, itemErr)
	}
	return values, err
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%q is not a positive integer", text)
	}
	return n, nil
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a positive duration, such as 500ms or 10m", text)
	}
	return d, nil
}

func parseDurations(text string) ([]time.Duration, error) { return parseList(text, parseDuration) }

func parseBackoffRange(text string) ([]time.Duration, error) {
	ds, err := parseDurations(text)
	if err == nil && len(ds) > 2 {
		err = errors.New("expected one fixed backoff, or the initial and the maximum")
	}
	return ds, err
}

func parseRecovery(text string) (listener.Recovery, error) {
	return parseChoice(text, map[string]listener.Recovery{"dead-letter": listener.DeadLetter, "discard": listener.Discard, "stop": listener.StopContainer})
}

func parseTopicSize(text string) (Topic, error) {
	counts, err := parseList(text, parseCount)
	if err == nil && len(counts) > 2 {
		err = errors.New("expected a partition count, or that and a replication factor")
	}
	return Topic{Partitions: counts[0], ReplicationFactor: append(counts, 0)[1]}, err
}

func parseTenantSource(text string) (func(*listener.Raw) string, error) {
	if name, isHeader := strings.CutPrefix(text, "header:"); isHeader && strings.TrimSpace(name) != "" {
		name = strings.TrimSpace(name)
		return func(r *listener.Raw) string {
			value, _ := r.Header(name)
			return string(value)
		}, nil
	}
	switch strings.ToLower(text) {
	case "key":
		return func(r *listener.Raw) string { return string(r.Key) }, nil
	case "topic":
		return func(r *listener.Raw) string { return r.Topic }, nil
	}
	return nil, errors.New("expected key, topic or header:NAME")
}

func parseTopicTemplate(text string) (func(string) string, error) {
	name := func(topic string) string { return strings.ReplaceAll(text, "{topic}", topic) }
	return name, topicname.Validate(name("topic"))
}

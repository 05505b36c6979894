package topicadmin

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/topicname"
)

const (
	maxMessageBytes   = "max.message.bytes"
	minInSyncReplicas = "min.insync.replicas"
	cleanupPolicy     = "cleanup.policy"
	retentionMillis   = "retention.ms"
	retentionBytes    = "retention.bytes"

	// unlimited stands for a limit of -1, so that limits compare as numbers.
	unlimited = math.MaxInt64
)

// topicConfig is the config values of a topic by key. It is nil if they are unknown.
type topicConfig map[string]string

// fetchTopicConfigs returns the configs of those of topics that exist and that
// the caller is authorized to describe.
func fetchTopicConfigs(ctx context.Context, requestor kmsg.Requestor, topics ...string) (map[string]topicConfig, error) {
	described, err := kafka.FetchConfigsOfTopics(ctx, requestor, filterValidTopics(topics),
		maxMessageBytes, minInSyncReplicas, cleanupPolicy, retentionMillis, retentionBytes)
	if err != nil && !kafka.IsAny(kafka.ClassifyError(err), record.ErrUnsupported, record.ErrAuthorization) {
		return nil, fmt.Errorf("describing topic configs: %w", err)
	}
	configs := map[string]topicConfig{}
	for topic, entries := range described {
		configs[topic] = topicConfig{}
		for key, entry := range entries {
			if entry.Value != nil {
				configs[topic][key] = *entry.Value
			}
		}
	}
	return configs, nil
}

// filterValidTopics returns the distinct valid names in topics.
func filterValidTopics(topics []string) []string {
	var valid []string
	for _, topic := range topics {
		if topicname.Validate(topic) == nil && !slices.Contains(valid, topic) {
			valid = append(valid, topic)
		}
	}
	return valid
}

// parseLimit returns the value of a numeric config, or unlimited if it is
// negative or unknown.
func (c topicConfig) parseLimit(name string) int64 {
	limit, err := strconv.ParseInt(c[name], 10, 64)
	if err != nil || limit < 0 {
		return unlimited
	}
	return limit
}

func formatLimit(limit int64) string {
	if limit == unlimited {
		return "-1"
	}
	return strconv.FormatInt(limit, 10)
}

func (c topicConfig) isCompacted() bool { return strings.Contains(c[cleanupPolicy], "compact") }

// parseRetention returns the value of retention.ms or retention.bytes, which
// apply only under the delete policy.
func (c topicConfig) parseRetention(name string) int64 {
	if policy, isKnown := c[cleanupPolicy]; isKnown && !strings.Contains(policy, "delete") {
		return unlimited
	}
	return c.parseLimit(name)
}

// CheckRetention implements [source.TopicInspector.CheckRetention].
func CheckRetention(ctx context.Context, requestor kmsg.Requestor, specs []source.TopicSpec) (map[string]error, error) {
	var topics []string
	for _, spec := range specs {
		topics = append(topics, spec.Name, spec.Source)
	}
	configs, err := fetchTopicConfigs(ctx, requestor, topics...)
	if err != nil {
		return nil, err
	}
	// Several sources may share a dead-letter topic, so the largest values apply.
	required, recommended := map[string]int64{}, map[string]int64{}
	for _, spec := range specs {
		var inherited int64
		if source := configs[spec.Source]; spec.InheritRetention && source != nil {
			inherited = source.parseRetention(retentionMillis)
		}
		required[spec.Name] = max(required[spec.Name], spec.MinRetention.Milliseconds(), inherited)
		recommended[spec.Name] = max(recommended[spec.Name], spec.Retention.Milliseconds(), inherited)
	}
	tooShort := map[string]error{}
	for topic := range required {
		var actual, expected []string
		if millis := configs[topic].parseRetention(retentionMillis); millis < required[topic] {
			actual = append(actual, retentionMillis+"="+formatLimit(millis))
			expected = append(expected, retentionMillis+"="+formatLimit(recommended[topic]))
		}
		if size := configs[topic].parseRetention(retentionBytes); size != unlimited {
			actual = append(actual, retentionBytes+"="+formatLimit(size))
			expected = append(expected, retentionBytes+"=-1")
		}
		if len(actual) > 0 {
			tooShort[topic] = fmt.Errorf("with %s the broker may delete records before they are handled: set %s on topic %q",
				strings.Join(actual, " and "), strings.Join(expected, " and "), topic)
		}
	}
	return tooShort, nil
}

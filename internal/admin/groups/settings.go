package groups

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
)

// Setting is a setting of a share group.
type Setting struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Default bool   `json:"default"` // not set on the group
}

// fetchSettings returns a share group's settings, sorted by name. The group need not exist yet.
func fetchSettings(ctx context.Context, client *kgo.Client, group string) ([]Setting, error) {
	configs, err := kafka.FetchConfigs(ctx, client, kmsg.ConfigResourceTypeGroupConfig, group)
	if err != nil {
		return nil, fmt.Errorf("reading the settings of group %q: %w", group, kafka.ClassifyError(err))
	}
	var settings []Setting
	for name, config := range configs {
		if strings.HasPrefix(name, "share.") || strings.HasPrefix(name, "errors.") {
			settings = append(settings, Setting{name, configs.Value(name), config.Source != kmsg.ConfigSourceGroupConfig})
		}
	}
	slices.SortFunc(settings, func(a, b Setting) int { return cmp.Compare(a.Name, b.Name) })
	return settings, nil
}

// Configure applies changes atomically, and returns the share group's
// settings. A change whose Default is true removes the group's override.
// With no changes, it only reads.
func (c *Client) Configure(ctx context.Context, group string, changes []Setting) ([]Setting, error) {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	listed, err := listGroups(ctx, c.Kafka)
	if err != nil {
		return nil, err
	}
	if g, ok := listed[group]; ok && g.ProtocolType != Share {
		return nil, fmt.Errorf("group %q is a %s group: only share groups have these settings", group, cmp.Or(g.ProtocolType, Consumer))
	}
	settings, err := fetchSettings(ctx, c.Kafka, group)
	if err != nil || len(changes) == 0 {
		return settings, err
	}
	if err := alterSettings(ctx, c.Kafka, group, settings, changes); err != nil {
		return nil, fmt.Errorf("changing the settings of group %q: %w", group, kafka.ClassifyError(err))
	}
	return waitForSettings(ctx, c.Kafka, group, settings, changes)
}

// waitForSettings polls the settings until they include changes or a timeout
// passes. previous are the settings before the changes.
func waitForSettings(ctx context.Context, client *kgo.Client, group string, previous, changes []Setting) (settings []Setting, err error) {
	err = pollUntilDone(ctx, func(elapsed time.Duration) (_ bool, err error) {
		settings, err = fetchSettings(ctx, client, group)
		isPending := slices.ContainsFunc(changes, func(c Setting) bool {
			return !slices.ContainsFunc(settings, func(s Setting) bool { return s == c || s.Name == c.Name && s.Default && c.Default })
		})
		timeout := propagationTimeout
		if slices.Equal(settings, previous) { // the broker's metadata lags under load
			timeout *= 6
		}
		return !isPending || elapsed > timeout, err
	})
	return settings, err
}

// alterSettings rejects a change whose name is not in settings.
func alterSettings(ctx context.Context, client *kgo.Client, group string, settings, changes []Setting) error {
	var names []string
	for _, s := range settings {
		names = append(names, s.Name)
	}
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
	for _, c := range changes {
		if !slices.Contains(names, c.Name) {
			return fmt.Errorf("this broker has no share-group setting %q; it has %s", c.Name, strings.Join(names, ", "))
		}
		change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: c.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: &c.Value}
		if c.Default {
			change.Op, change.Value = kmsg.IncrementalAlterConfigOpDelete, nil
		}
		resource.Configs = append(resource.Configs, change)
	}
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = append(request.Resources, resource)
	response, err := request.RequestWith(ctx, client)
	for i := 0; err == nil && i < len(response.Resources); i++ {
		err = kafka.ResponseError(response.Resources[i].ErrorCode, response.Resources[i].ErrorMessage)
	}
	return err
}

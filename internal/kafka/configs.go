package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Configs is the configuration of one resource by key, with sources and synonyms.
type Configs map[string]kmsg.DescribeConfigsResponseResourceConfig

// Value returns the value of key, or "" if it is absent or null. c may be nil.
func (c Configs) Value(key string) string {
	if value := c[key].Value; value != nil {
		return *value
	}
	return ""
}

// FetchConfigs returns the given keys of a resource, or all of them if there are
// no keys. The error for the resource's error code is a [ResponseError].
func FetchConfigs(ctx context.Context, requestor kmsg.Requestor, resourceType kmsg.ConfigResourceType, name string, keys ...string) (Configs, error) {
	resources, err := describeConfigs(ctx, requestor, resourceType, []string{name}, keys)
	if err != nil || len(resources) == 0 {
		return nil, err
	}
	return parseConfigs(resources[0])
}

// FetchTopicConfigs is [FetchConfigs] for a topic.
func FetchTopicConfigs(ctx context.Context, requestor kmsg.Requestor, topic string, keys ...string) (Configs, error) {
	return FetchConfigs(ctx, requestor, kmsg.ConfigResourceTypeTopic, topic, keys...)
}

// FetchConfigsOfTopics is [FetchTopicConfigs] for several topics. It omits a topic
// that has an error code, and sends no request if there are no topics.
func FetchConfigsOfTopics(ctx context.Context, requestor kmsg.Requestor, topics []string, keys ...string) (map[string]Configs, error) {
	if len(topics) == 0 {
		return nil, nil
	}
	resources, err := describeConfigs(ctx, requestor, kmsg.ConfigResourceTypeTopic, topics, keys)
	byTopic := map[string]Configs{}
	for _, resource := range resources {
		if configs, err := parseConfigs(resource); err == nil {
			byTopic[resource.ResourceName] = configs
		}
	}
	return byTopic, err
}

func describeConfigs(ctx context.Context, requestor kmsg.Requestor, resourceType kmsg.ConfigResourceType, names, keys []string) ([]kmsg.DescribeConfigsResponseResource, error) {
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.IncludeSynonyms = true
	for _, name := range names {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: resourceType, ResourceName: name, ConfigNames: keys})
	}
	resp, err := req.RequestWith(ctx, requestor)
	if err != nil {
		return nil, err
	}
	return resp.Resources, nil
}

func parseConfigs(resource kmsg.DescribeConfigsResponseResource) (Configs, error) {
	if err := ResponseError(resource.ErrorCode, resource.ErrorMessage); err != nil {
		return nil, err
	}
	configs := Configs{}
	for _, entry := range resource.Configs {
		configs[entry.Name] = entry
	}
	return configs, nil
}

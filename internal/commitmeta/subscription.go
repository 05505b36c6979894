package commitmeta

import (
	"fmt"
	"hash/fnv"
	"strings"
)

const subscriptionPrefix = "hark-subscription1:"

// SubscriptionTag returns commit metadata that identifies a subscription, to
// pattern or to topics, which are sorted. [Parse] ignores it.
func SubscriptionTag(pattern string, topics []string) string {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(pattern + "\n" + strings.Join(topics, ",")))
	return fmt.Sprintf("%s%016x", subscriptionPrefix, hash.Sum64())
}

// IsSubscriptionTag reports whether metadata is the tag of any subscription.
func IsSubscriptionTag(metadata string) bool { return strings.HasPrefix(metadata, subscriptionPrefix) }

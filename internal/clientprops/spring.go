package clientprops

import (
	"regexp"
	"slices"
	"strings"
)

const springPrefix = "spring.kafka."

var (
	// springKey splits a canonical key into the client type and the rest.
	springKey = regexp.MustCompile(`^spring\.kafka\.(?:(consumer|producer|admin|streams)\.)?(?:properties(?:\.|\[))?(?s:(.*?))(?:\[(\d+)\]|\])?$`)

	// springNamedKeys are the client keys for which Spring Boot has properties of its
	// own. Its names differ from these only in separators, as in ssl.trust-store-location.
	springNamedKeys = []string{
		"bootstrap.servers", "client.id", "security.protocol", "auto.offset.reset", "isolation.level",
		"ssl.protocol", "ssl.key.password",
		"ssl.keystore.location", "ssl.keystore.password", "ssl.keystore.type", "ssl.keystore.key", "ssl.keystore.certificate.chain",
		"ssl.truststore.location", "ssl.truststore.password", "ssl.truststore.type", "ssl.truststore.certificates",
	}

	// springConsumerKeys may differ between Spring's clients, and Hark takes the consumer's. For
	// all other keys the clients must agree, since one Config both consumes and produces.
	springConsumerKeys = []string{"client.id", "client.rack", "auto.offset.reset", "isolation.level"}

	fileURLScheme = regexp.MustCompile(`^file:(//)?(?:/([A-Za-z]:))?`)
)

// addSpringEntry adds e, whose name starts with springPrefix, under the key of Kafka's clients.
func addSpringEntry(s *propertySet, e entry) {
	match := springKey.FindStringSubmatch(canonicalizeKey(e.name))
	clientType, key, listIndex := match[1], match[2], match[3]
	if i := slices.IndexFunc(springNamedKeys, func(named string) bool { return removeDots(named) == removeDots(key) }); i >= 0 {
		key = springNamedKeys[i]
	}
	if e.scope != environmentScope {
		e.scope = kafkaScope
	}
	switch {
	case key == "jaas.enabled" && strings.EqualFold(e.value, "false"):
		return
	case clientType != "" && slices.Contains(springConsumerKeys, key):
		if clientType != "consumer" {
			return
		}
		e.layer++
	case strings.HasSuffix(key, ".location"):
		e.value = fileURLScheme.ReplaceAllString(e.value, "$2")
	case listIndex != "":
		e.name = e.name[:strings.LastIndexByte(e.name, '[')]
		if i := slices.IndexFunc(s.entries[key], func(other entry) bool { return other.name == e.name }); i >= 0 {
			e.value = s.entries[key][i].value + "," + e.value
		}
	}
	s.addEntry(key, e)
}

func removeDots(key string) string { return strings.ReplaceAll(key, ".", "") }

// Package clientprops reads the connection settings of Kafka's Java clients and
// of librdkafka, from a properties, Spring or dotenv file or from the
// environment. Its errors never quote a secret.
package clientprops

import (
	"cmp"
	"crypto/tls"
	"errors"
	"strings"
	"unicode"
)

// Settings are the connection settings. With an error, they hold the values that could be read.
type Settings struct {
	Brokers  []string
	ClientID string
	Rack     string
	TLS      *tls.Config
	SASL     SASLSettings
	Consumer ConsumerDefaults
}

// FromFile reads a properties file.
func FromFile(path string) (Settings, error) {
	s := newPropertySet()
	if err := addFile(s, path); err != nil {
		return Settings{}, err
	}
	if len(s.entries) == 0 {
		return Settings{}, errors.New("the file has no settings")
	}
	return readSettings(s)
}

// FromEnv reads the variables of environ that start with prefix and an underscore.
func FromEnv(prefix string, environ []string) (Settings, error) {
	s := newPropertySet()
	if err := addEnv(s, prefix, environ); err != nil {
		return Settings{}, err
	}
	return readSettings(s)
}

func readSettings(s *propertySet) (Settings, error) {
	set := Settings{ClientID: s.takeEntry("client.id").value, Rack: s.takeEntry("client.rack").value}
	set.Consumer = readConsumerDefaults(s)
	specified := s.takeEntry("security.protocol")
	protocol := cmp.Or(strings.ToUpper(specified.value), "PLAINTEXT")
	known := isProtocol(protocol)
	if !known {
		s.addEntryError(specified, "%s is not PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", specified.formatValue())
	}
	set.Brokers = readBrokers(s, protocol)
	if strings.HasSuffix(protocol, "SSL") {
		set.TLS = readTLS(s)
	}
	if strings.HasPrefix(protocol, "SASL") {
		set.SASL = readSASL(s)
	}
	if len(s.referenceErrors) > 0 { // other errors would only be their consequences
		return Settings{}, errors.Join(s.referenceErrors...)
	}
	if known {
		rejectUnused(s, protocol)
	}
	return set, errors.Join(s.validationErrors...)
}

func isProtocol(name string) bool {
	return name == "PLAINTEXT" || name == "SSL" || name == "SASL_PLAINTEXT" || name == "SASL_SSL"
}

var brokerKeys = []string{"bootstrap.servers", "metadata.broker.list", "brokers"}

// readBrokers drops the "SASL_SSL://" that consoles put before an address.
func readBrokers(s *propertySet, protocol string) []string {
	e := s.takeEntry(brokerKeys...)
	if strings.Contains(e.value, "=") {
		s.addEntryError(e, "%s has another setting in it: %s", e.formatValue(), joinedLinesAdvice)
		return nil
	}
	var brokers []string
	for _, broker := range splitList(strings.ReplaceAll(e.value, ";", ",")) {
		broker = trimQuotes(broker)
		if scheme, addr, ok := strings.Cut(broker, "://"); ok && isProtocol(strings.ToUpper(scheme)) {
			if !strings.EqualFold(scheme, protocol) {
				s.addEntryError(e, "an address starts with %s://, but security.protocol is %s: make them agree", scheme, protocol)
			}
			broker = addr
		}
		brokers = append(brokers, broker)
	}
	return brokers
}

// splitList splits at commas and white space.
func splitList(value string) []string {
	return strings.FieldsFunc(value, func(c rune) bool { return c == ',' || unicode.IsSpace(c) })
}

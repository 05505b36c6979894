package factory

import (
	"errors"
	"fmt"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/hark-go/hark/internal/clientprops"
	"github.com/hark-go/hark/listener"
)

// ConfigFromFile reads the addresses and security settings of a Kafka
// client.properties file, in Java's or librdkafka's spelling, and loads the
// certificates that it names. It also reads Spring's spring.kafka.* keys and
// a dotenv file's KAFKA_* variables. The file need not list any brokers.
//
// auto.offset.reset and isolation.level become the defaults of this cluster's
// listeners. Other client settings, such as group.id and serializers, are
// ignored. A misspelled key, an unexpanded reference such as ${PASSWORD}, and a
// security setting that Hark cannot honour or that would have no effect are
// errors. The error wraps [listener.ErrConfig] and lists every invalid setting.
func ConfigFromFile(path string) (Config, error) {
	c, err := buildConfig(clientprops.FromFile(path))
	if err != nil {
		return c, fmt.Errorf("%w: %s: %w", listener.ErrConfig, path, err)
	}
	return c, nil
}

// ConfigFromEnv reads the settings of [ConfigFromFile] from the environment.
// With the prefix "KAFKA", bootstrap.servers is KAFKA_BOOTSTRAP_SERVERS, and so
// on. If KAFKA_PROPERTIES_FILE names a file, the variables override its settings.
func ConfigFromEnv(prefix string) (Config, error) {
	c, err := buildConfig(clientprops.FromEnv(prefix, os.Environ()))
	if err != nil {
		return c, fmt.Errorf("%w: %w", listener.ErrConfig, err)
	}
	return c, nil
}

// buildConfig returns the zero Config with an error, except with a
// [clientprops.IAMError]: the hark command adds that mechanism to the rest.
func buildConfig(s clientprops.Settings, err error) (Config, error) {
	c := Config{Brokers: s.Brokers, ClientID: s.ClientID, TLS: s.TLS, consumerDefaults: s.Consumer}
	validationErrors := []error{err}
	for _, broker := range s.Brokers {
		_, err := parseBrokerAddress(broker)
		validationErrors = append(validationErrors, err)
	}
	if s.Rack != "" {
		c.Options = []kgo.Opt{kgo.Rack(s.Rack)}
	}
	credentials := s.SASL
	secret := scram.Auth{User: credentials.User, Pass: credentials.Password, IsToken: credentials.DelegationToken}
	switch credentials.Mechanism {
	case clientprops.Plain:
		c.SASL = SASLPlain(credentials.User, credentials.Password)
	case clientprops.Scram256:
		c.SASL = newPasswordSASL(credentials.User, credentials.Password, secret.AsSha256Mechanism())
	case clientprops.Scram512:
		c.SASL = newPasswordSASL(credentials.User, credentials.Password, secret.AsSha512Mechanism())
	case clientprops.OAuthBearer:
		c.SASL = SASLOAuth(credentials.TokenSource).WithExtensions(credentials.Extensions)
		c.SASL.user = credentials.User
	}
	if err := errors.Join(append(validationErrors, c.SASL.err)...); err != nil {
		return Config{}, err
	}
	if credentials.Mechanism == clientprops.IAM {
		c.SASL.err = &clientprops.IAMError{Options: credentials.IAM}
	}
	return c, c.SASL.err
}

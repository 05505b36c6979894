package factory

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/internal/certtest"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

type buildListener func(c Config, group, topic string, h listener.Handler, opts ...listener.Option) (*listener.Container, error)

func buildShareListener(c Config, group, topic string, h listener.Handler, opts ...listener.Option) (*listener.Container, error) {
	return NewShare(c).Container(share.Config{Group: group, Topics: []string{topic}}, h, opts...)
}

func newConsumerBuilder(engine consumer.Engine) buildListener {
	return func(c Config, group, topic string, h listener.Handler, opts ...listener.Option) (*listener.Container, error) {
		return NewConsumer(c).Container(consumer.Config{Group: group, Topics: []string{topic}, Engine: engine}, h, opts...)
	}
}

// runOnEveryClient runs test in parallel on a share group and on both consumer engines.
func runOnEveryClient(t *testing.T, test func(*testing.T, buildListener)) {
	t.Parallel()
	for name, build := range map[string]buildListener{
		"share":    buildShareListener,
		"franz-go": newConsumerBuilder(nil),
		"kafka-go": newConsumerBuilder(kafkago.Engine{}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, build)
		})
	}
}

// loadConfig returns the Config of a properties file with these lines.
func loadConfig(t *testing.T, lines ...string) Config {
	t.Helper()
	config, err := ConfigFromFile(writePropertiesFile(t, lines...))
	if err != nil {
		t.Fatal(err)
	}
	config.Logger = zap.NewNop()
	return config
}

// startForwardingListener runs a listener until the test ends. It rejects the
// value "bad", and sends every other value to the returned channel.
func startForwardingListener(t *testing.T, build buildListener, config Config, group, topic string, opts ...listener.Option) (*listener.Container, <-chan string) {
	t.Helper()
	values := make(chan string, 100)
	container, err := build(config, group, topic, listener.Func[string](func(_ context.Context, r *listener.Record[string]) error {
		if r.Value == "bad" {
			return ack.Permanent(errors.New("bad record"))
		}
		values <- r.Value
		return nil
	}), opts...)
	if err != nil {
		t.Fatal(err)
	}
	result := make(chan error, 1)
	go func() { result <- container.Run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-result; err != nil {
			t.Error(err)
		}
	})
	return container, values
}

// assertConsumesAndDeadLetters checks that config authenticates both the consumer and the producer.
func assertConsumesAndDeadLetters(t *testing.T, c *kafkatest.Cluster, build buildListener, config Config) {
	t.Helper()
	topic := c.NewTopic(1)
	c.Produce(kafkatest.NewRecords(topic, "good", "bad")...)
	_, values := startForwardingListener(t, build, config, c.NewGroup(), topic)
	if actual := kafkatest.ReceiveValue(t, "the good record", values); actual != "good" {
		t.Errorf("handled %q, expected good", actual)
	}
	if actual := kafkatest.Values(c.Read(topic+"-dlt", 1)); !slices.Equal(actual, []string{"bad"}) {
		t.Errorf("dead letters are %q, expected bad", actual)
	}
}

// assertStartFails checks that Run returns the expected error within the documented 15 seconds.
func assertStartFails(t *testing.T, c *kafkatest.Cluster, build buildListener, config Config, expected error) {
	t.Helper()
	container, err := build(config, c.NewGroup(), c.NewTopic(1), listener.Func[string](func(context.Context, *listener.Record[string]) error { return nil }))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	defer cancel()
	err = container.Run(ctx)
	if !errors.Is(err, expected) || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "eyJ") {
		t.Errorf("Run returned %v, expected %v without a secret or a token", err, expected)
	}
	t.Log(err)
}

func loadMutualTLSConfig(t *testing.T, c *kafkatest.SecureCluster, identityLines ...string) Config {
	t.Helper()
	brokers, _ := c.MutualTLS()
	return loadConfig(t, append(identityLines,
		"bootstrap.servers="+strings.Join(brokers, ","), "security.protocol=SSL", "ssl.truststore.location="+c.CAFile)...)
}

func TestMutualTLSConsumesAndDeadLetters(t *testing.T) {
	runOnEveryClient(t, func(t *testing.T, build buildListener) {
		c := kafkatest.NewSecure(t)
		_, keyStorePath := c.MutualTLS()
		config := loadMutualTLSConfig(t, c, "ssl.keystore.location="+keyStorePath, "ssl.keystore.password="+c.Password)
		assertConsumesAndDeadLetters(t, c.Cluster, build, config)
	})
}

func TestMutualTLSRejectsClientCertificate(t *testing.T) {
	t.Parallel()
	formatIdentity := func(issuerName string) string {
		identity := certtest.NewCA(issuerName).Issue("hark")
		return "ssl.keystore.location=" + writePropertiesFile(t, identity.CertPEM(), identity.KeyPEM())
	}
	for name, identityLine := range map[string]string{
		"missing":        "",
		"unknown issuer": formatIdentity("Other CA"),
		// Go sends a certificate only if the broker lists its issuer's name.
		"wrong signature": formatIdentity("Hark test CA"),
	} {
		t.Run(name, func(t *testing.T) {
			runOnEveryClient(t, func(t *testing.T, build buildListener) {
				c := kafkatest.NewSecure(t)
				assertStartFails(t, c.Cluster, build, loadMutualTLSConfig(t, c, identityLine), listener.ErrTLS)
			})
		})
	}
}

// tokenEndpoint is an OAuth server for the client "shop", whose secret is "hunter2".
type tokenEndpoint struct {
	signingKey string
	lifetime   time.Duration
	tokenCount atomic.Int32
}

func (e *tokenEndpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	id, secret, _ := r.BasicAuth()
	if id != "shop" || secret != "hunter2" || r.FormValue("grant_type") != "client_credentials" {
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprint(w, `{"error":"invalid_client"}`)
		return
	}
	e.tokenCount.Add(1)
	token := kafkatest.SignToken(e.signingKey, "hark", time.Now().Add(e.lifetime))
	fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":%d}`, token, int(e.lifetime.Seconds()))
}

func loadOAuthConfig(t *testing.T, c *kafkatest.SecureCluster, endpoint *tokenEndpoint, clientSecret string) Config {
	t.Helper()
	server := httptest.NewServer(endpoint)
	t.Cleanup(server.Close)
	return loadConfig(t, "bootstrap.servers="+strings.Join(c.SecureBrokers, ","), "ssl.truststore.location="+c.CAFile,
		"security.protocol=SASL_SSL", "sasl.mechanism=OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url="+server.URL,
		`sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required clientId="shop" clientSecret="`+clientSecret+`";`)
}

func TestOAuthBearerConsumesAndDeadLetters(t *testing.T) {
	runOnEveryClient(t, func(t *testing.T, build buildListener) {
		c := kafkatest.NewSecure(t)
		endpoint := &tokenEndpoint{signingKey: c.OAuthKey(), lifetime: time.Hour}
		assertConsumesAndDeadLetters(t, c.Cluster, build, loadOAuthConfig(t, c, endpoint, "hunter2"))
		if actual := endpoint.tokenCount.Load(); actual != 1 {
			t.Errorf("the endpoint issued %d tokens, expected one for all connections", actual)
		}
	})
}

func TestOAuthBearerConsumesAfterTokenExpiry(t *testing.T) {
	runOnEveryClient(t, func(t *testing.T, build buildListener) {
		c := kafkatest.NewSecure(t)
		endpoint := &tokenEndpoint{signingKey: c.OAuthKey(), lifetime: c.SessionLifetime() + 2*time.Second}
		topic := c.NewTopic(1)
		_, values := startForwardingListener(t, build, loadOAuthConfig(t, c, endpoint, "hunter2"), c.NewGroup(), topic)
		// A token is replaced after 80% of its lifetime, so the first has expired when the third is issued.
		kafkatest.WaitUntil(t, "the third token", func() bool { return endpoint.tokenCount.Load() >= 3 })
		c.Produce(kafkatest.NewRecords(topic, "late")...)
		if actual := kafkatest.ReceiveValue(t, "the record", values); actual != "late" {
			t.Errorf("handled %q, expected late", actual)
		}
	})
}

func TestOAuthBearerRejectsCredentials(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		keySuffix, clientSecret string
		lifetime                time.Duration
	}{
		"wrong signature":     {"-other", "hunter2", time.Hour},
		"expired token":       {"", "hunter2", -time.Hour},
		"wrong client secret": {"", "hunter2-other", time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEveryClient(t, func(t *testing.T, build buildListener) {
				c := kafkatest.NewSecure(t)
				endpoint := &tokenEndpoint{signingKey: c.OAuthKey() + tc.keySuffix, lifetime: tc.lifetime}
				assertStartFails(t, c.Cluster, build, loadOAuthConfig(t, c, endpoint, tc.clientSecret), listener.ErrAuthentication)
			})
		})
	}
}

package factory

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/listener"
)

func newClient(t *testing.T, c Config) *kgo.Client {
	t.Helper()
	opts, err := c.ClientOptions()
	if err != nil {
		t.Fatal(err)
	}
	cl, err := kafka.NewClient(nil, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cl.Close)
	return cl
}

func writePropertiesFile(t *testing.T, lines ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "client.properties")
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func assertConfigErrors(t *testing.T, err error, validationErrors ...string) {
	t.Helper()
	for _, problem := range validationErrors {
		if !errors.Is(err, listener.ErrConfig) || !strings.Contains(err.Error(), problem) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("actual %v, expected ErrConfig with %q and no secret", err, problem)
		}
	}
}

func TestClientOptions(t *testing.T) {
	cl := newClient(t, Config{
		Brokers: []string{" a:1 ", "b", "[::1]:2", "::1"}, ClientID: "shop", TLS: &tls.Config{},
		Options: []kgo.Opt{kgo.Rack("east")},
	})
	if actual, expected := cl.OptValue(kgo.SeedBrokers).([]string), []string{"a:1", "b:9092", "[::1]:2", "[::1]:9092"}; !slices.Equal(actual, expected) {
		t.Errorf("seeds are %q, expected %q", actual, expected)
	}
	if cl.OptValue(kgo.ClientID) != "shop" || cl.OptValue(kgo.DialTLS) != true || cl.OptValue(kgo.Rack) != "east" {
		t.Error("the client ID, TLS or the rack is missing")
	}
}

func TestClientOptionsReportEveryValidationError(t *testing.T) {
	for _, tc := range []struct {
		config   Config
		problems []string
	}{
		{Config{SASL: SASLPlain("", "")}, []string{"no Brokers", "user name is empty", "password is empty"}},
		{Config{Brokers: []string{"", "a:1,b:1", "ssl://c:1", "d:99999", "e f:1", "u:hunter2@g:1"}},
			[]string{`"" is not`, "is a list", "is a URL", "needs a port", `"e f:1" is not`, "has credentials"}},
		{Config{SASL: SASLOAuth(nil), ClientID: strings.Repeat("x", 300)}, []string{"source is nil", "client id length"}},
		{Config{SASL: SASLClientCredentials("hunter2", "", "")}, []string{"https URL", "client ID is empty", "secret is empty"}},
		{Config{SASL: SASLClientCredentials("https://idp", "a", "b").WithExtensions(map[string]string{"a-b": ""})}, []string{`"a-b"`}},
		{Config{SASL: SASLScram256("a", "hunter2").WithExtensions(nil)}, []string{"only OAUTHBEARER"}},
		{Config{Options: []kgo.Opt{nil}}, []string{"is nil"}},
		{Config{Options: []kgo.Opt{kgo.AllowAutoTopicCreation(), kgo.ConsumerGroup("g")}}, []string{"AllowAutoTopicCreation", "remove the group"}},
		{Config{Options: []kgo.Opt{kgo.ConsumeTopics("t")}}, []string{"remove the group and topics"}},
	} {
		_, err := tc.config.ClientOptions()
		assertConfigErrors(t, err, tc.problems...)
	}
}

func TestFormattedConfigOmitsSecrets(t *testing.T) {
	const secret = "hunter2"
	token := func(context.Context) (string, time.Time, error) { return secret, time.Time{}, nil }
	for _, credentials := range []SASL{
		SASLPlain("ann", secret), SASLScram256("ann", secret), SASLScram512("ann", secret),
		SASLOAuth(token).WithExtensions(map[string]string{"key": secret}), SASLClientCredentials("https://idp/?key="+secret, "ann", secret),
	} {
		c := Config{Brokers: []string{"kafka:9093"}, SASL: credentials,
			TLS: &tls.Config{Certificates: []tls.Certificate{{PrivateKey: ed25519.PrivateKey(secret)}}}}
		var out bytes.Buffer
		log := zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), zapcore.AddSync(&out), zap.InfoLevel))
		for _, v := range []any{c, &c, credentials, struct{ Kafka Config }{c}, struct{ kafka Config }{c}} {
			fmt.Fprintf(&out, "%v %+[1]v %#[1]v\n", v)
			log.Info("", zap.Any("any", v), zap.Reflect("reflect", v))
			slog.New(slog.NewTextHandler(&out, nil)).Info("", "config", v)
			if err := json.NewEncoder(&out).Encode(v); err != nil {
				t.Error(err)
			}
		}
		fmt.Fprintf(&out, "%s %[1]q %[1]d", c)
		for _, form := range []string{secret, "104 117 110", "0x68, 0x75", "aHVudGVy"} {
			if strings.Contains(out.String(), form) {
				t.Errorf("%s shows %q in %s", credentials, form, &out)
			}
		}
	}
}

func TestConfigFromFileAndEnv(t *testing.T) {
	path := writePropertiesFile(t, "bootstrap.servers=a:1", "client.rack=east", "security.protocol=SASL_PLAINTEXT",
		"sasl.mechanism=SCRAM-SHA-256", `sasl.jaas.config=ScramLoginModule required username="id" password="hmac" tokenauth=true;`)
	t.Setenv("SHOP_PROPERTIES_FILE", path)
	t.Setenv("SHOP_CLIENT_ID", "shop")
	c, err := ConfigFromEnv("SHOP")
	if expected := `{Brokers:[a:1] ClientID:"shop" TLS:false SASL:SCRAM-SHA-256 as "id"}`; err != nil || c.String() != expected {
		t.Fatalf("actual %v, %v; expected %s", c, err, expected)
	}
	cl := newClient(t, c)
	_, initialResponse, err := cl.OptValue(kgo.SASL).([]sasl.Mechanism)[0].Authenticate(t.Context(), "a")
	if !bytes.Contains(initialResponse, []byte("tokenauth=true")) || cl.OptValue(kgo.Rack) != "east" {
		t.Errorf("the initial response is %q, %v, and rack %q", initialResponse, err, cl.OptValue(kgo.Rack))
	}

	path = writePropertiesFile(t, "bootstrap.servers=a:port", "sasl.password=hunter2")
	_, err = ConfigFromFile(path)
	assertConfigErrors(t, err, path, "needs a port", "sasl.password")
	_, err = ConfigFromFile(path + ".missing")
	if !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file returned %v", err)
	}
	_, err = ConfigFromEnv("")
	assertConfigErrors(t, err, "prefix")
}

func TestDefaultLoggerLogsWarnings(t *testing.T) {
	if actual := (Config{}).resolveLogger().Level(); actual != zap.WarnLevel {
		t.Errorf("the default logger's level is %v", actual)
	}
}

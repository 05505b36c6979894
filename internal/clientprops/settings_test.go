package clientprops

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/hark-go/hark/internal/certtest"
)

func requireValue[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// writeTempFile returns the path of a new file, in a form that a properties file can hold.
func writeTempFile[T string | []byte](t *testing.T, content T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return filepath.ToSlash(path)
}

func loadSettings(t *testing.T, lines ...string) Settings {
	t.Helper()
	s, err := FromFile(writeTempFile(t, strings.Join(lines, "\n")))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// assertRejected checks that the error contains expected, and not the secret of these tests.
func assertRejected(t *testing.T, content, expected string) {
	t.Helper()
	_, err := FromFile(writeTempFile(t, content))
	if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("%.300s\nactual   %v\nexpected %s", content, err, expected)
	}
}

const (
	javaFile = `# A comment
bootstrap.servers=a:9093,b:9093
client.id=shop
security.protocol=SASL_SSL
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
  username="ann" \
  password="pä$ss=#w:\\\\rd";
ssl.endpoint.identification.algorithm=https
key.deserializer=org.apache.kafka.common.serialization.StringDeserializer
schema.registry.ssl.truststore.password=other
basic.auth.user.info=a:b
`
	librdkafkaFile = `metadata.broker.list = SASL_SSL://a:9093, b:9093,
client.id: shop
security.protocol="sasl_ssl"
sasl.mechanisms='SCRAM-SHA-512'
sasl.username=ann
sasl.password=pä$ss=#w:\rd
ssl.ca.location=probe
ssl.key.password=
`
)

var expectedSettings = Settings{
	Brokers: []string{"a:9093", "b:9093"}, ClientID: "shop",
	TLS:  &tls.Config{MinVersion: tls.VersionTLS12, MaxVersion: tls.VersionTLS13},
	SASL: SASLSettings{Mechanism: Scram512, User: "ann", Password: `pä$ss=#w:\rd`},
}

func TestFileEncodingsAndLineEndings(t *testing.T) {
	withLineEnding := func(end string) func(string) string {
		return func(s string) string { return strings.ReplaceAll(s, "\n", end) }
	}
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(s string) string {
			return requireValue(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(withLineEnding("\r\n")(s)))
		}
	}
	for name, save := range map[string]func(string) string{
		"clean": withLineEnding("\n"), "CRLF": withLineEnding("\r\n"), "CR": withLineEnding("\r"), "trailing spaces": withLineEnding(" \t\u00a0\r\n"), "indented": withLineEnding("\n  "),
		"UTF-16LE": utf16(unicode.LittleEndian), "UTF-16BE": utf16(unicode.BigEndian),
		"BOM":              func(s string) string { return "\ufeff" + s },
		"no final newline": strings.TrimSpace,
		"final backslash":  func(s string) string { return s + `acks=all\` },
		"Latin-1 comment":  func(s string) string { return "# caf\xe9\n" + s },
		"last one wins":    func(s string) string { return "client.id=old\n" + s },
		"underscores":      strings.NewReplacer("security.protocol", "SECURITY_PROTOCOL").Replace,
		"inner copy":       func(s string) string { return s + "producer.ssl.protocol=TLSv1.3\nssl.protocol=TLSv1.3\n" },
	} {
		t.Run(name, func(t *testing.T) {
			for _, content := range []string{javaFile, librdkafkaFile} {
				if actual := loadSettings(t, save(content)); !reflect.DeepEqual(actual, expectedSettings) {
					t.Errorf("actual %+v\nexpected %+v", actual, expectedSettings)
				}
			}
		})
	}
}

func TestEnvironment(t *testing.T) {
	environ := []string{
		"KAFKA_BOOTSTRAP_SERVERS=a:9093,b:9093", "KAFKA_CLIENT_ID=shop\r", "KAFKA_SECURITY_PROTOCOL=SASL_SSL",
		`KAFKA_SASL_MECHANISM="SCRAM-SHA-512"`, "KAFKA_SASL_USERNAME=ann", `KAFKA_SASL_PASSWORD=pä$ss=#w:\rd`,
		"KAFKA_HEAP_OPTS=-Xmx1g", "KAFKA_SSL_PORT=tcp://kafka-ssl:9093", "KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM=", "OTHER_SASL_PASSWORD=x",
	}
	if actual, err := FromEnv("KAFKA", environ); err != nil || !reflect.DeepEqual(actual, expectedSettings) {
		t.Errorf("actual %+v, %v", actual, err)
	}

	expected := expectedSettings
	expected.Brokers, expected.SASL.Password = []string{"c:1"}, "newer"
	actual, err := FromEnv("KAFKA_", []string{"KAFKA_PROPERTIES_FILE=" + writeTempFile(t, javaFile), "KAFKA_BROKERS=c:1", "KAFKA_SASL_PASSWORD=newer", "KAFKA_CLIENT_ID="})
	if err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("over a file: actual %+v, %v", actual, err)
	}

	for variable, expected := range map[string]string{
		"KAFKA_SASL_PASSWORD=hunter2":   "KAFKA_SASL_PASSWORD: would go unused",
		"KAFKA_PROPERTIES_FILE=missing": `KAFKA_PROPERTIES_FILE: "missing"`,
	} {
		if _, err := FromEnv("KAFKA", []string{variable}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: actual %v, expected %s", variable, err, expected)
		}
	}
}

func TestUnsupportedSettingsAreRejected(t *testing.T) {
	const (
		ssl   = "security.protocol=SSL\n"
		sasl  = "security.protocol=SASL_PLAINTEXT\n"
		plain = sasl + "sasl.mechanism=PLAIN\n"
		login = plain + "sasl.username=u\nsasl.password=hunter2\n"
		jaas  = "sasl.jaas.config=PlainLoginModule required "
		oauth = sasl + "sasl.mechanism=OAUTHBEARER\n"
	)
	for _, tc := range [][2]string{
		{"# nothing", "no settings"},
		{"a\x00=\x00b\x00", "not a properties file"},
		{strings.Repeat("#", maxFileSize+1), "larger than 4 MiB"},
		{`a=\uhunter2`, "Line 1"},
		{"security.protocol=TLS", `"TLS" is not`},
		{"security.protocol=SSL \\\nsasl.password=hunter2", "is not PLAINTEXT"},
		{"bootstrap.servers=a:1\\\nsasl.password=hunter2", "another setting"},
		{"bootstrap.servers=SASL_SSL://a:1", "make them agree"},
		{"sasl.password=hunter2", "would go unused, since security.protocol is PLAINTEXT"},
		{ssl + jaas + `username="u" password="hunter2";`, "sasl.jaas.config: would go unused"},
		{login + "ssl.ca.location=ca.pem", "ssl.ca.location: would go unused"},
		{"securty.protocol=SSL", "securty.protocol"},
		{"security.protocl=SSL", "did you mean security.protocol?"},
		{"producer.security.protocol=SSL", "write it as security.protocol"},
		{login + "sasl.password;hunter2", "sasl.password...:"},
		{login + "sasl.mechanisms=SCRAM-SHA-256", "disagrees with sasl.mechanism"},
		{login + jaas + `username="u" password="other";`, "disagrees with sasl.password"},
		{login + "sasl.oauthbearer.client.secret=hunter2", "does not support"},
		{login + "sasl.client.callback.handler.class=x.Y", "does not support"},
		{login + "config.providers=file\nsasl.password=${file:/x:hunter2}", "config.providers"},
		{plain + "sasl.username=u\nsasl.password=hunter2\xe9", "not UTF-8"},
		{plain + "sasl.username=u", "needs a user name and a password"},
		{plain + jaas + "\nusername=\"u\"\npassword=\"hunter2\";", "end the line before it with a backslash"},
		{plain + jaas + `username="u" password="a"hunter2";`, "at character"},
		{plain + jaas + `username="u" password="p" user_bob="hunter2";`, "option user_bob"},
		{sasl + "sasl.username=u\nsasl.password=hunter2", "sasl.mechanism is not set"},
		{sasl + "sasl.mechanism=GSSAPI", `"GSSAPI" is not supported`},
		{sasl + "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required;", "Krb5LoginModule"},
		{oauth, "token.endpoint.url"},
		{oauth + jaas + ";", "is incompatible with"},
		{oauth + "sasl.oauthbearer.token.endpoint.url=hunter2", "not an http or https URL"},
		{oauth + "sasl.login.callback.handler.class=x.Y", `"x.Y" is not supported`},
		{ssl + "ssl.crl.location=crl.pem", "does not support"},
		{ssl + "ssl.engine.factory.class=x.Y", "does not support"},
		{ssl + "ssl.keystore.type=PKCS11", "not supported"},
		{ssl + "ssl.keystore.password=hunter2", "would go unused"},
		{ssl + "ssl.truststore.password=hunter2", "would go unused"},
		{ssl + "ssl.enabled.protocols=TLSv1.1", "neither"},
		{ssl + "ssl.cipher.suites=HIGH:!aNULL", "lists no suite"},
		{ssl + "enable.ssl.certificate.verification=maybe", "true or false"},
		{ssl + `ssl.truststore.location=C:\users\trust.p12`, `"C:\\users\\trust.p12"`},
	} {
		assertRejected(t, tc[0], tc[1])
	}
}

func TestAllValidationErrorsAreReported(t *testing.T) {
	for _, key := range []string{"ssl.ca.location", "sasl.mechanism", "ssl.provider"} {
		assertRejected(t, "security.protocol=SASL_SSL\nssl.ca.location=missing\nsasl.mechanism=X\nssl.provider=Y", key+":")
	}
}

func TestDelegationToken(t *testing.T) {
	actual := loadSettings(t, "security.protocol=SASL_PLAINTEXT", "sasl.mechanism=SCRAM-SHA-256",
		`sasl.jaas.config=ScramLoginModule required username="id" password="hmac" tokenauth="true";`).SASL
	if !actual.DelegationToken || actual.User != "id" {
		t.Errorf("actual %+v", actual)
	}
}

func TestOAuth(t *testing.T) {
	ca := certtest.NewCA("ca")
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, secret, _ := r.BasicAuth()
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":"%s %s %s"}`, id, secret, r.FormValue("scope"))
	}))
	server.TLS = &tls.Config{Certificates: ca.Issue("127.0.0.1").TLS()}
	server.StartTLS()
	defer server.Close()
	endpoint, trusted := "sasl.oauthbearer.token.endpoint.url=", writeTempFile(t, ca.CertPEM())
	for name, lines := range map[string][]string{
		"Java": {endpoint + server.URL,
			"sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
			`sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required clientId="app" clientSecret="s" ` +
				`scope="kafka" extension_logicalCluster="c1" ssl.truststore.type="PEM" ssl.truststore.location="` + trusted + `";`},
		"librdkafka": {endpoint + server.URL, "sasl.oauthbearer.method=oidc", "sasl.oauthbearer.client.id=app", "sasl.oauthbearer.client.secret=s",
			"sasl.oauthbearer.scope=kafka", "sasl.oauthbearer.extensions=logicalCluster=c1", "https.ca.location=" + trusted},
		"token file": {endpoint + "file:" + writeTempFile(t, "app s kafka\n"), "sasl.oauthbearer.extensions=logicalCluster=c1"},
	} {
		login := loadSettings(t, append(lines, "security.protocol=SASL_SSL", "sasl.mechanism=OAUTHBEARER")...).SASL
		if token, _, err := login.TokenSource(t.Context()); token != "app s kafka" || login.Extensions["logicalCluster"] != "c1" {
			t.Errorf("%s: token %q, %v, extensions %v", name, token, err, login.Extensions)
		}
	}
}

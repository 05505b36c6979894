package factory

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"golang.org/x/text/encoding/unicode"

	"github.com/hark-go/hark/internal/certtest"
)

// readPlainPassword returns the password that config sends under PLAIN.
func readPlainPassword(t *testing.T, config Config) string {
	t.Helper()
	if config.SASL.mechanism == nil {
		t.Fatalf("%v has no SASL mechanism", config)
	}
	mechanism := config.SASL.mechanism()
	_, message, err := mechanism.Authenticate(t.Context(), "a:9093")
	if err != nil {
		t.Fatal(err)
	}
	return string(message[bytes.LastIndexByte(message, 0)+1:])
}

// fileEncoders write the same text as different editors save it.
var fileEncoders = map[string]func(string) string{
	"LF":               func(text string) string { return text },
	"CR":               strings.NewReplacer("\n", "\r").Replace,
	"CRCRLF":           strings.NewReplacer("\n", "\r\r\n").Replace,
	"BOM and CRLF":     func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
	"blank lines":      func(text string) string { return "\n \n" + strings.ReplaceAll(text, "\n", "\n\n\t\n") },
	"trailing spaces":  strings.NewReplacer("\n", " \t\n").Replace,
	"no final newline": strings.TrimSpace,
	"UTF-16LE":         newUTF16Encoder(unicode.LittleEndian),
	"UTF-16BE":         newUTF16Encoder(unicode.BigEndian),
}

func newUTF16Encoder(order unicode.Endianness) func(string) string {
	return func(text string) string {
		encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		return encoded
	}
}

func TestConfigFromFileReadsEveryFormatInEveryEncoding(t *testing.T) {
	t.Parallel()
	const password = `pä ss#\d`
	ca := certtest.NewCA("ca")
	formats := map[string]string{
		"Java": `bootstrap.servers=a:9093,\
  b:9093
client.id=shop
security.protocol=SASL_SSL
ssl.truststore.certificates=\
` + strings.ReplaceAll(strings.TrimSpace(certtest.NewCA("other").CertPEM()+ca.CertPEM()), "\n", " \\\n") + `
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
username="ann" \
password="pä ss#\\\\d";
`,
		"librdkafka in mixed case": `Bootstrap.Servers=a:9093,b:9093
CLIENT_ID=shop
Security-Protocol=Sasl_Ssl
SSL.CA.LOCATION=<ca>
sasl_mechanism=plain
SASL_USERNAME=ann
SASL_PASSWORD=pä ss#\d
`,
		"Spring": `spring.application.name=${APP_NAME}
spring.datasource.username=sa
spring.datasource.password=${DB_PASSWORD}
server.ssl.key-password=other
spring.kafka.bootstrap-servers=a:9093,b:9093
spring.kafka.client-id=common
spring.kafka.consumer.client-id=shop
spring.kafka.producer.client-id=sender
spring.kafka.consumer.properties.request.timeout.ms=1000
spring.kafka.producer.properties.request.timeout.ms=2000
spring.kafka.jaas.enabled=false
spring.kafka.security.protocol=SASL_SSL
spring.kafka.ssl.trust-store-location=file:<ca>
spring.kafka.ssl.trust-store-type=PEM
spring.kafka.properties[sasl.mechanism]=PLAIN
spring.kafka.properties.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
  username='ann' password='pä ss#\\\\d';
`,
		"Spring with scopes and relaxed names": `spring.kafka.consumer.bootstrapServers[0]=a:9093
spring.kafka.consumer.bootstrapServers[1]=b:9093
spring.kafka.producer.bootstrap_servers=a:9093,b:9093
SPRING_KAFKA_CLIENTID=shop
spring.kafka.consumer.security.protocol=SASL_SSL
spring.kafka.consumer.ssl.trustStoreLocation=file://<ca>
spring.kafka.consumer.properties.sasl.jaas.config=PlainLoginModule required username="ann" password="pä ss#\\\\d";
`,
		"dotenv": `# The shop's settings
CLIENT_ID=web
DB_PASSWORD=${OTHER}
HTTPS_PROXY=http://proxy:3128
DATA_DIRECTORY=C:\users\shop\
KAFKA_BOOTSTRAP_SERVERS=a:9093,b:9093 # production
KAFKA_CLIENT_ID = shop
KAFKA_SSL_PORT=9093
KAFKA_SECURITY_PROTOCOL=SASL_SSL
KAFKA_SSL_CA_LOCATION=<ca>
KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM=
KAFKA_SASL_MECHANISM=PLAIN
kafka_sasl_username=ann
KAFKA_SASL_PASSWORD=pä ss#\d
`,
		"shell": `#!/bin/sh
export KAFKA_BROKERS="a:9093,b:9093" # production
export KAFKA_CLIENT_ID='shop'
export KAFKA_SECURITY_PROTOCOL=SASL_SSL
export KAFKA_SSL_CA_PEM='` + ca.CertPEM() + `'
export KAFKA_SASL_JAAS_CONFIG="PlainLoginModule required \
  username=\"ann\" password=\"pä ss#\\\\d\";"
`,
	}
	for format, content := range formats {
		for encoding, encode := range fileEncoders {
			t.Run(format+"/"+encoding, func(t *testing.T) {
				caPath := filepath.ToSlash(writeTemporaryFile(t, encode(ca.CertPEM())))
				config := loadConfig(t, encode(strings.ReplaceAll(content, "<ca>", caPath)))
				if expected := `{Brokers:[a:9093 b:9093] ClientID:"shop" TLS:true SASL:PLAIN as "ann"}`; config.String() != expected {
					t.Fatalf("config is %v, expected %s", config, expected)
				}
				if actual := readPlainPassword(t, config); actual != password {
					t.Errorf("password is %q, expected %q", actual, password)
				}
				assertTrustsCA(t, config.TLS, ca)
			})
		}
	}
}

// writeTemporaryFile returns a path that, unlike t.TempDir, has no part of the test's name.
func writeTemporaryFile(t *testing.T, content string) string {
	t.Helper()
	file, err := os.CreateTemp("", "hark-config")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.Remove(file.Name()) })
	defer file.Close()
	if _, err := file.WriteString(content); err != nil {
		t.Fatal(err)
	}
	return file.Name()
}

func assertTrustsCA(t *testing.T, config *tls.Config, ca certtest.Identity) {
	t.Helper()
	if config.InsecureSkipVerify || config.RootCAs == nil {
		t.Fatalf("InsecureSkipVerify is %t and RootCAs is %v", config.InsecureSkipVerify, config.RootCAs)
	}
	if _, err := ca.Issue("a").Cert.Verify(x509.VerifyOptions{Roots: config.RootCAs}); err != nil {
		t.Error(err)
	}
}

func TestBlankLineEndsCompleteValue(t *testing.T) {
	t.Parallel()
	config := loadConfig(t, `client.id=shop\`, "", `bootstrap.servers=a:1,\`, "", "security.protocol=SASL_SSL",
		`sasl.jaas.config=PlainLoginModule required username="ann" password="p"; \`, "", "acks=all")
	if expected := `{Brokers:[a:1] ClientID:"shop" TLS:true SASL:PLAIN as "ann"}`; config.String() != expected {
		t.Errorf("config is %v, expected %s", config, expected)
	}
}

func TestTokenFileIsReadAtEachAuthenticationInEveryEncoding(t *testing.T) {
	t.Parallel()
	path := writeTemporaryFile(t, "")
	config := loadConfig(t, "security.protocol=SASL_SSL", "sasl.mechanism=OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url=file:"+filepath.ToSlash(path))
	for encoding, encode := range fileEncoders {
		if err := os.WriteFile(path, []byte(encode(encoding+"\n")), 0o600); err != nil {
			t.Fatal(err)
		}
		if token, expires, err := config.SASL.tokens(t.Context()); token != encoding || !expires.IsZero() {
			t.Errorf("token is %q with expiry %v, %v; expected %q without expiry", token, expires, err, encoding)
		}
	}
}

func TestConfigFromFileNamesKeyThatWouldBeIgnored(t *testing.T) {
	t.Parallel()
	const spring, dotenv = "spring.kafka.bootstrap-servers=a:1\n", "KAFKA_BROKERS=a:1\n"
	for content, expected := range map[string][]string{
		"bootstrap.server=a:1":                                   {"bootstrap.server:", "did you mean bootstrap.servers?"},
		"bootstrap.servers=a:1\nboostrap.severs=b:1":             {"boostrap.severs:", "did you mean bootstrap.servers?"},
		"BootstrapServers=a:1":                                   {"BootstrapServers:", "did you mean bootstrap.servers?"},
		"broker.list=a:1":                                        {"broker.list:", "bootstrap.servers"},
		"KAFKA_HOST=a\nKAFKA_PORT=1":                             {"KAFKA_HOST:", "bootstrap.servers"},
		"saslPassword=hunter2":                                   {"saslPassword:"},
		dotenv + "export A=b KAFKA_SASL_PASSWORD=hunter2":        {"A:", "line of its own"},
		dotenv + `export KAFKA_CLIENT_ID="hunter2";`:             {"KAFKA_CLIENT_ID:", "closing quote"},
		"clinet.id=shop":                                         {"clinet.id:", "did you mean client.id?"},
		"client.rak=east":                                        {"client.rak:", "did you mean client.rack?"},
		"auto.offsets.reset=latest":                              {"auto.offsets.reset:", "did you mean auto.offset.reset?"},
		"auto.offset.reset=lastest":                              {"auto.offset.reset:", `"lastest" is not`},
		"auto.offset.reset=by_duration:1h":                       {"auto.offset.reset:", "PT1H"},
		"isolation.level=dirty":                                  {"isolation.level:", `"dirty"`},
		"security.protocol=SASL_SSL\nsasl.mechansim=PLAIN":       {"sasl.mechansim:", "did you mean sasl.mechanism?"},
		"security.protocol=SSL\nsls.ca.location=ca.pem":          {"sls.ca.location:", "did you mean ssl.ca.location?"},
		"java.security.auth.login.config=jaas.conf":              {"java.security.auth.login.config:", "sasl.jaas.config"},
		"KAFKA_BOOTSTRAP_SERVER=a:1":                             {"KAFKA_BOOTSTRAP_SERVER:", "KAFKA_BOOTSTRAP_SERVERS"},
		"SHOP_KAFKA_BOOTSTRAP_SERVERS=a:1":                       {"SHOP_KAFKA_BOOTSTRAP_SERVERS:", "bootstrap.servers"},
		"set KAFKA_BOOTSTRAP_SERVERS=a:1":                        {"set:", "key=value"},
		"spring.kafka.bootstrap-server=a:1":                      {"spring.kafka.bootstrap-server:", "did you mean bootstrap.servers?"},
		"spring.cloud.stream.kafka.binder.brokers=a:1":           {"spring.cloud.stream.kafka.binder.brokers:", "bootstrap.servers"},
		spring + "spring.kafka.producer.bootstrap-servers=b:1":   {"spring.kafka.producer.bootstrap-servers: disagrees with spring.kafka.bootstrap-servers"},
		spring + "spring.kafka.ssl.bundle=shop":                  {"spring.kafka.ssl.bundle:"},
		spring + "spring.kafka.jaas.enabled=true":                {"spring.kafka.jaas.enabled:", "sasl.jaas.config"},
		spring + "spring.kafka.properties.sasl.password=hunter2": {"spring.kafka.properties.sasl.password: would go unused"},
		spring + "app.kafka.password=hunter2":                    {"app.kafka.password:"},
		spring + "spring.kafak.security.protocol=SSL":            {"spring.kafak.security.protocol:"},
		spring + "#---\nspring.config.activate.on-profile=test":  {"spring.config.activate.on-profile:"},
		dotenv + "KAFKA_API_SECRET=hunter2":                      {"KAFKA_API_SECRET:"},
		dotenv + "export KAFKA_PASSWORD=hunter2":                 {"KAFKA_PASSWORD:", "sasl.password"},
		dotenv + "SASL_PASSWORD=hunter2":                         {"SASL_PASSWORD: would go unused"},
		dotenv + "KAFKA_PROPERTIES_FILE=client.properties":       {"KAFKA_PROPERTIES_FILE:"},
		dotenv + "KAFKA_CLIENT_ID=caf\xe9":                       {"KAFKA_CLIENT_ID:", "not UTF-8"},
		"spring.kafka.security.protocol=SSL\nspring.kafka.ssl.trust-store-location=classpath:ca.jks": {"trust-store-location:", "class path"},
	} {
		_, err := ConfigFromFile(writeTemporaryFile(t, content))
		assertConfigErrors(t, err, expected...)
	}
}

func TestConfigFromFileIgnoresOtherClientKeys(t *testing.T) {
	t.Parallel()
	for key := range strings.FieldsSeq(`acks allow.auto.create.topics auto.commit.interval.ms batch.size bootstrap.controllers
		bootstrap.resolve.timeout.ms broker.id broker.rack broker.address.family broker.version.fallback client.dns.lookup
		client.software.name cluster.id compression.type enable.auto.commit enable.auto.offset.store group.id group.instance.id
		group.protocol key.deserializer log.level log_level metadata.max.age.ms metrics.recording.level schema.registry.url
		session.timeout.ms share.acquire.mode transactional.id ;bootstrap.servers`) {
		if _, err := ConfigFromFile(writeTemporaryFile(t, key+"=${VALUE}")); err != nil {
			t.Errorf("%s: %v", key, err)
		}
	}
}

func TestConfigFromEnvSpellings(t *testing.T) {
	t.Setenv("ONE_BOOTSTRAP_SERVER", "a:1")
	_, err := ConfigFromEnv("ONE")
	assertConfigErrors(t, err, "ONE_BOOTSTRAP_SERVER:", "ONE_BOOTSTRAP_SERVERS")

	t.Setenv("two_bootstrap_servers", "a:1\r")
	t.Setenv("TWO_BROKER", "a variable of another program")
	t.Setenv("SPRING_KAFKA_CONSUMER_BOOTSTRAP_SERVERS", "a:1")
	for _, prefix := range []string{"TWO", "SPRING_KAFKA"} {
		if config, err := ConfigFromEnv(prefix); err != nil || strings.Join(config.Brokers, ",") != "a:1" {
			t.Errorf("%s: config is %v, %v", prefix, config, err)
		}
	}
}

const plainLoginLines = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=ann\n"

func TestUnexpandedReferenceIsAnError(t *testing.T) {
	t.Parallel()
	const jaas = "security.protocol=SASL_SSL\nsasl.jaas.config=PlainLoginModule required username=\"ann\" "
	for content, expected := range map[string]string{
		plainLoginLines + "sasl.password=${KAFKA_PW}":                  "sasl.password: has the unexpanded reference ${KAFKA_PW}",
		plainLoginLines + "sasl.password=${password}":                  "${password}",
		plainLoginLines + "sasl.password=${KAFKA_PW:-hunter2}":         "${KAFKA_PW:...}",
		plainLoginLines + "sasl.password=hunter2${KAFKA_PW}":           "${KAFKA_PW}",
		plainLoginLines + "sasl.password=a${hunter2}b":                 "${...}",
		plainLoginLines + "sasl.password=$KAFKA_PW":                    "$KAFKA_PW",
		plainLoginLines + "sasl.password=$(KAFKA_PW)":                  "$(KAFKA_PW)",
		plainLoginLines + "sasl.password=%KAFKA_PW%":                   "%KAFKA_PW%",
		plainLoginLines + `export KAFKA_SASL_PASSWORD="${KAFKA_PW}"`:   "KAFKA_SASL_PASSWORD: has the unexpanded reference ${KAFKA_PW}",
		jaas + `password="${KAFKA_PW}";`:                               "option password: has the unexpanded reference ${KAFKA_PW}",
		jaas + `password=${KAFKA_PW};`:                                 "${KAFKA_PW}",
		jaas + `password='{{ API_SECRET }}';`:                          "{{ API_SECRET }}",
		"security.protocol=SASL_SSL\nsasl.jaas.config=${JAAS}":         "${JAAS}",
		"security.protocol=SSL\nssl.ca.location=${home}/ca.pem":        "${home}",
		"security.protocol=${PROTOCOL}":                                "${PROTOCOL}",
		"client.id=shop-${HOSTNAME}":                                   "${HOSTNAME}",
		"spring.kafka.bootstrap-servers=${KAFKA_HOSTS:localhost:9092}": "${KAFKA_HOSTS:...}",
		"security.protocol=SASL_SSL\nsasl.oauthbearer.token.endpoint.url=file:token\n" +
			`sasl.jaas.config=OAuthBearerLoginModule required extension_logicalCluster="${CLUSTER}";`: "${CLUSTER}",
	} {
		_, err := ConfigFromFile(writeTemporaryFile(t, content))
		assertConfigErrors(t, err, "unexpanded reference", expected)
	}
}

func TestQuotedReferenceIsLiteral(t *testing.T) {
	t.Parallel()
	for line, expected := range map[string]string{
		`sasl.password="${KAFKA_PW}"`:                                          "${KAFKA_PW}",
		`sasl.password='${KAFKA_PW}'`:                                          "${KAFKA_PW}",
		`KAFKA_SASL_PASSWORD='${KAFKA_PW}'`:                                    "${KAFKA_PW}",
		`KAFKA_SASL_PASSWORD="\${KAFKA_PW}"`:                                   "${KAFKA_PW}",
		`KAFKA_SASL_PASSWORD="' a #b'"`:                                        "' a #b'",
		`sasl.password=$ConnectionString`:                                      "$ConnectionString",
		`kafka.sasl.password=a\b`:                                              `a\b`,
		`sasl.password=$ECRET`:                                                 "$ECRET",
		`sasl.password=a$b{c}%d%${`:                                            "a$b{c}%d%${",
		`sasl.jaas.config='PlainLoginModule required password="${KAFKA_PW}";'`: "${KAFKA_PW}",
	} {
		if actual := readPlainPassword(t, loadConfig(t, plainLoginLines+line)); actual != expected {
			t.Errorf("%s: password is %q, expected %q", line, actual, expected)
		}
	}
}

func TestReferenceInEnvironment(t *testing.T) {
	t.Setenv("SHOP_PROPERTIES_FILE", writePropertiesFile(t, plainLoginLines+`sasl.jaas.config=PlainLoginModule required password="${IN_FILE}";`))
	t.Setenv("SHOP_SASL_PASSWORD", "${KAFKA_PW}")
	_, err := ConfigFromEnv("SHOP")
	assertConfigErrors(t, err, "SHOP_SASL_PASSWORD: has the unexpanded reference ${KAFKA_PW}")

	t.Setenv("SHOP_SASL_PASSWORD", "overrides the file")
	if config, err := ConfigFromEnv("SHOP"); err != nil || readPlainPassword(t, config) != "overrides the file" {
		t.Errorf("config is %v, %v", config, err)
	}
}

func TestJKSTrustStoreNeedsNoPassword(t *testing.T) {
	t.Parallel()
	ca, store := certtest.NewCA("ca"), keystore.New()
	var encoded bytes.Buffer
	entry := keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X509", Content: ca.Cert.Raw}}
	if err := errors.Join(store.SetTrustedCertificateEntry("ca", entry), store.Store(&encoded, []byte("changeit"))); err != nil {
		t.Fatal(err)
	}
	formatSettings := func(content string) string {
		return "security.protocol=SSL\nssl.truststore.location=" + writeTemporaryFile(t, content)
	}
	assertTrustsCA(t, loadConfig(t, formatSettings(encoded.String())).TLS, ca)

	_, err := ConfigFromFile(writePropertiesFile(t, formatSettings(encoded.String()), "ssl.truststore.password=hunter2"))
	assertConfigErrors(t, err, "password is wrong")
	for _, size := range []int{4, 30, encoded.Len() - 1} {
		_, err = ConfigFromFile(writePropertiesFile(t, formatSettings(encoded.String()[:size])))
		assertConfigErrors(t, err, "damaged")
	}
}

func TestConfigFromFileExplainsIAMMechanism(t *testing.T) {
	t.Parallel()
	_, err := ConfigFromFile(writePropertiesFile(t, "security.protocol=SASL_SSL", "sasl.mechanism=AWS_MSK_IAM",
		"sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;"))
	assertConfigErrors(t, err, "aws.ManagedStreamingIAM", "Config.Options")
}

package main

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/certtest"
	"github.com/hark-go/hark/internal/kafkatest"
)

func writeConfigFile(t *testing.T, lines ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestConfigFlagReadsSpringAndDotenvFiles(t *testing.T) {
	f := newFixture(t)
	topic := f.NewTopic(1)
	f.Produce(kafkatest.NewRecords(topic, "hello")...)
	for _, key := range []string{"spring.kafka.bootstrap-servers", "KAFKA_BOOTSTRAP_SERVERS", "export KAFKA_BROKERS"} {
		f.connectionArgs = []string{"--config", writeConfigFile(t, key+"="+strings.Join(f.Brokers, ","))}
		assertContains(t, f.requireSuccess("tail", topic, "-e"), "hello")
	}
}

func TestFileWithoutBrokersDoesNotSelectDefaultBroker(t *testing.T) {
	path := writeConfigFile(t, "client.id=shop")
	t.Setenv("KAFKA_PROPERTIES_FILE", path)
	for _, flags := range []globalFlags{{configPath: path}, {}} {
		if cluster, err := flags.loadClusterConfig(); err == nil || !strings.Contains(err.Error(), "set bootstrap.servers") {
			t.Errorf("--config %q: cluster is %v, %v; expected an error", flags.configPath, cluster, err)
		}
	}
}

// An export is a batch job, whose range auto.offset.reset must not change.
func TestExportIgnoresAutoOffsetReset(t *testing.T) {
	f := newFixture(t)
	topic, outputDirectory := f.NewTopic(1), t.TempDir()
	f.Produce(kafkatest.NewRecords(topic, "old record")...)
	f.connectionArgs = []string{"--config", writeConfigFile(t, "bootstrap.servers="+strings.Join(f.Brokers, ","), "auto.offset.reset=latest")}
	f.requireSuccess("export", "--topic", topic, "--job", f.Name(), "--dir", outputDirectory)
	paths, _ := filepath.Glob(filepath.Join(outputDirectory, "*.jsonl"))
	if len(paths) != 1 {
		t.Fatalf("exported %q, expected one file", paths)
	}
	content, _ := os.ReadFile(paths[0])
	assertContains(t, string(content), "old record")
}

const mockRegion = "eu-west-1"

// mockSecretKey returns the secret key that the mock broker accepts for an access key ID.
func mockSecretKey(accessKeyID string) string { return "hunter2/+" + accessKeyID }

// mockMSK is a broker with TLS that verifies the signatures of AWS_MSK_IAM.
// mu guards identities.
type mockMSK struct {
	address, caPath string

	mu         sync.Mutex
	identities []string // the access key ID and session token of each valid signature
}

func startMockMSK(t *testing.T) *mockMSK {
	ca := certtest.NewCA("ca")
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"), kfake.TLS(&tls.Config{Certificates: ca.Issue("127.0.0.1").TLS()}))
	t.Cleanup(cluster.Close)
	m := &mockMSK{address: cluster.ListenAddrs()[0], caPath: writeConfigFile(t, ca.CertPEM())}
	cluster.ControlKey(kmsg.SASLHandshake.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
		response.SupportedMechanisms = []string{"AWS_MSK_IAM"}
		if request.(*kmsg.SASLHandshakeRequest).Mechanism != "AWS_MSK_IAM" {
			response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		}
		return response, nil, true
	})
	cluster.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		response.SASLAuthBytes = []byte(`{"version":"2020_10_22","request-id":"1"}`)
		if err := m.verifySignature(request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes); err != nil {
			response.ErrorCode, response.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new(err.Error())
		}
		return response, nil, true
	})
	return m
}

// verifySignature compares franz-go's signature with that of the AWS SDK's signer, which sends no request.
func (m *mockMSK) verifySignature(message []byte) error {
	var fields map[string]string
	if err := json.Unmarshal(message, &fields); err != nil {
		return err
	}
	accessKeyID, _, _ := strings.Cut(fields["x-amz-credential"], "/")
	keys := aws.Credentials{AccessKeyID: accessKeyID, SecretAccessKey: mockSecretKey(accessKeyID), SessionToken: fields["x-amz-security-token"]}
	signedAt, err := time.Parse("20060102T150405Z", fields["x-amz-date"])
	if err != nil {
		return err
	}
	query := url.Values{"Action": {"kafka-cluster:Connect"}, "X-Amz-Expires": {fields["x-amz-expires"]}}
	request := &http.Request{Method: http.MethodGet, URL: &url.URL{Scheme: "kafka", Host: "127.0.0.1", Path: "/", RawQuery: query.Encode()}}
	emptyPayloadHash := fmt.Sprintf("%x", sha256.Sum256(nil))
	signedURL, _, err := v4.NewSigner().PresignHTTP(context.Background(), keys, request, emptyPayloadHash, "kafka-cluster", mockRegion, signedAt)
	if err != nil {
		return err
	}
	if _, expected, _ := strings.Cut(signedURL, "X-Amz-Signature="); expected != fields["x-amz-signature"] {
		return errors.New("invalid signature")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.identities = append(m.identities, strings.TrimSpace(accessKeyID+" "+keys.SessionToken))
	return nil
}

// serveAssumeRole imitates STS. The session token that it issues lists the
// caller's access key ID, the signing region, the session name and the external ID.
func serveAssumeRole(w http.ResponseWriter, r *http.Request) {
	_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	scope := strings.Split(credential, "/")
	if len(scope) < 3 || r.FormValue("RoleArn") != "arn:aws:iam::123456789012:role/shop" {
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprint(w, `<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>`)
		return
	}
	fmt.Fprintf(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLE</AccessKeyId><SecretAccessKey>%s</SecretAccessKey>`+
		`<SessionToken>%s,%s,%s,%s</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>`,
		mockSecretKey("ROLE"), scope[0], scope[2], r.FormValue("RoleSessionName"), r.FormValue("ExternalId"), time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
}

// runWithIAM runs hark in a process of its own. Its environment has only the given
// variables, temporary AWS files and loopback endpoints, so it cannot contact AWS.
func (m *mockMSK) runWithIAM(t *testing.T, saslLines string, variables []string, args ...string) (string, error) {
	sts := httptest.NewServer(http.HandlerFunc(serveAssumeRole))
	defer sts.Close()
	properties := writeConfigFile(t, "bootstrap.servers="+m.address, "security.protocol = SASL_SSL", "ssl.truststore.location="+m.caPath, saslLines)
	ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, os.Args[0], append(args, "--config", properties)...)
	command.Stdin = strings.NewReader("hello\n")
	command.Env = append([]string{
		runAsCommandVariable + "=1", "PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(),
		"AWS_EC2_METADATA_DISABLED=true", "AWS_REGION=" + mockRegion,
		// A profile's role ignores AWS_ENDPOINT_URL. The proxy keeps any other request on loopback, where it is refused.
		"AWS_ENDPOINT_URL_STS=" + sts.URL, "HTTPS_PROXY=" + sts.URL, "HTTP_PROXY=" + sts.URL,
		"AWS_SHARED_CREDENTIALS_FILE=" + writeConfigFile(t, "[shop]", "aws_access_key_id=PROFILE", "aws_secret_access_key="+mockSecretKey("PROFILE")),
		"AWS_CONFIG_FILE=" + writeConfigFile(t, "[profile role]", "role_arn=arn:aws:iam::123456789012:role/shop", "source_profile=shop", "role_session_name=cli",
			"[profile process]", "credential_process=echo hunter2"),
	}, variables...)
	output, err := command.CombinedOutput()
	if strings.Contains(string(output), "hunter2") {
		t.Errorf("hark printed a secret key: %s", output)
	}
	return string(output), err
}

func formatIAMSettings(jaasOptions string) string {
	return "sasl.mechanism = AWS_MSK_IAM\n" +
		"sasl.jaas.config = software.amazon.msk.auth.iam.IAMLoginModule required " + jaasOptions + ";\n" +
		"sasl.client.callback.handler.class = software.amazon.msk.auth.iam.IAMClientCallbackHandler"
}

var environmentKeys = []string{"AWS_ACCESS_KEY_ID=ENV", "AWS_SECRET_ACCESS_KEY=" + mockSecretKey("ENV")}

func TestIAMAuthenticatesWithEachCredentialSource(t *testing.T) {
	t.Parallel()
	const role = `awsRoleArn="arn:aws:iam::123456789012:role/shop" `
	for name, tc := range map[string]struct {
		saslLines        string
		variables        []string
		expectedIdentity string
	}{
		"environment":       {formatIAMSettings(""), environmentKeys, "ENV"},
		"session token":     {formatIAMSettings(""), append(slices.Clone(environmentKeys), "AWS_SESSION_TOKEN=a+b/c="), "ENV a+b/c="},
		"AWS_PROFILE":       {"sasl.mechanism=aws_msk_iam", []string{"AWS_PROFILE=shop"}, "PROFILE"},
		"awsProfileName":    {formatIAMSettings(`awsProfileName="shop" awsDebugCreds=true`), environmentKeys, "PROFILE"},
		"profile with role": {formatIAMSettings(`awsProfileName="role"`), nil, "ROLE PROFILE,eu-west-1,cli,"},
		"awsRoleArn":        {formatIAMSettings(role), environmentKeys, "ROLE ENV,eu-west-1,aws-msk-iam-auth,"},
		"role options": {formatIAMSettings(role + `awsRoleSessionName="ann" awsRoleExternalId="42" awsStsRegion="us-west-2" ` +
			`awsRoleAccessKeyId="JAAS" awsRoleSecretAccessKey="hunter2"`), environmentKeys, "ROLE JAAS,us-west-2,ann,42"},
		"OAUTHBEARER form": {"sasl.mechanism=OAUTHBEARER\n" +
			"sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required awsProfileName=\"shop\";\n" +
			"sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler", nil, "PROFILE"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := startMockMSK(t)
			if output, err := broker.runWithIAM(t, tc.saslLines, tc.variables, "produce", "orders"); err != nil {
				t.Fatalf("produce: %v\n%s", err, output)
			}
			output, err := broker.runWithIAM(t, tc.saslLines, tc.variables, "tail", "orders", "-e")
			if err != nil || !strings.Contains(output, "hello") {
				t.Errorf("tail: %v\n%s", err, output)
			}
			broker.mu.Lock()
			defer broker.mu.Unlock()
			if actual := slices.Compact(broker.identities); !slices.Equal(actual, []string{tc.expectedIdentity}) {
				t.Errorf("authenticated as %q, expected %q", actual, tc.expectedIdentity)
			}
		})
	}
}

func TestIAMFailureNamesCause(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		jaasOptions string
		variables   []string
		expected    string
	}{
		"wrong secret key":   {"", []string{"AWS_ACCESS_KEY_ID=ENV", "AWS_SECRET_ACCESS_KEY=hunter2"}, "invalid signature"},
		"no credentials":     {"", nil, "retrieving AWS credentials"},
		"no region":          {"", append(slices.Clone(environmentKeys), "AWS_REGION="), "set AWS_REGION"},
		"unknown profile":    {`awsProfileName="missing"`, environmentKeys, "missing"},
		"role denied":        {`awsRoleArn="arn:aws:iam::123456789012:role/other"`, environmentKeys, "AccessDenied"},
		"misspelled option":  {`awsProfilName="shop"`, environmentKeys, "did you mean sasl.jaas.config option awsprofilename?"},
		"option of no role":  {`awsRoleExternalId="42"`, environmentKeys, "set awsRoleArn"},
		"credential_process": {`awsProfileName="process"`, nil, "credential_process"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output, err := startMockMSK(t).runWithIAM(t, formatIAMSettings(tc.jaasOptions), tc.variables, "groups")
			if err == nil || !strings.Contains(output, tc.expected) {
				t.Errorf("hark groups: %v, expected a failure with %q\n%s", err, tc.expected, output)
			}
		})
	}
}

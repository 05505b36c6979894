package kafkatest

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// SecureCluster is Apache Kafka with a SASL_SSL listener and an authorizer. The embedded Cluster
// uses the plaintext listener as a super user, so its Admin can grant ACLs.
type SecureCluster struct {
	*Cluster
	SecureBrokers []string
	CAFile        string      // PEM
	TLS           *tls.Config // trusts CAFile alone

	// User is a super user under PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.
	User, Password string
}

// NewSecure returns the cluster of `scripts/kafka start --secure`, and skips the test without one.
func NewSecure(t testing.TB) *SecureCluster {
	t.Helper()
	brokers := os.Getenv("HARK_TEST_SECURE_BROKERS")
	if brokers == "" {
		t.Skip("needs Apache Kafka with a secure listener: set HARK_TEST_SECURE_BROKERS (see CONTRIBUTING.md)")
	}
	c := &SecureCluster{
		Cluster:       NewReal(t),
		SecureBrokers: strings.Split(brokers, ","),
		CAFile:        os.Getenv("HARK_TEST_CA"),
		TLS:           &tls.Config{RootCAs: x509.NewCertPool()},
		User:          os.Getenv("HARK_TEST_USER"),
		Password:      os.Getenv("HARK_TEST_PASSWORD"),
	}
	pem, err := os.ReadFile(c.CAFile)
	c.requireNoError(err, "read HARK_TEST_CA")
	if !c.TLS.RootCAs.AppendCertsFromPEM(pem) {
		t.Fatalf("HARK_TEST_CA: %s holds no certificate", c.CAFile)
	}
	return c
}

// SessionLifetime returns the brokers' connections.max.reauth.ms for SCRAM-SHA-256 and
// OAUTHBEARER: a connection that does not authenticate again within it is closed.
func (c *SecureCluster) SessionLifetime() time.Duration {
	c.t.Helper()
	lifetime, err := time.ParseDuration(c.requireVariable("HARK_TEST_REAUTH_MS", "re-authentication") + "ms")
	c.requireNoError(err, "parse HARK_TEST_REAUTH_MS")
	return lifetime
}

// MutualTLS returns the addresses of the listener that requires a client certificate, and the path
// of a PKCS#12 key store that it accepts as a super user. The store's password is Password.
func (c *SecureCluster) MutualTLS() (brokers []string, keyStorePath string) {
	c.t.Helper()
	return strings.Split(c.requireVariable("HARK_TEST_MTLS_BROKERS", "mutual TLS"), ","), c.requireVariable("HARK_TEST_KEYSTORE", "mutual TLS")
}

// OAuthKey returns the key with which SecureBrokers verify the tokens of [SignToken].
func (c *SecureCluster) OAuthKey() string {
	c.t.Helper()
	return c.requireVariable("HARK_TEST_OAUTH_KEY", "OAUTHBEARER")
}

// SignToken returns an HS256 JSON Web Token for subject, with the issuer and the audience that
// the brokers expect.
func SignToken(key, subject string, expires time.Time) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"iss":"hark-test","aud":"kafka","sub":%q,"iat":%d,"exp":%d}`,
		subject, expires.Add(-time.Hour).Unix(), expires.Unix())
	payload := encode([]byte(`{"alg":"HS256","kid":"hark"}`)) + "." + encode(claims)
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(payload))
	return payload + "." + encode(mac.Sum(nil))
}

// requireVariable returns an environment variable's value, and skips the test if it is empty.
func (c *SecureCluster) requireVariable(name, feature string) string {
	c.t.Helper()
	value := os.Getenv(name)
	if value == "" {
		c.t.Skipf("needs Apache Kafka with %s: set %s (see CONTRIBUTING.md)", feature, name)
	}
	return value
}

// NewUser creates a user of both SCRAM mechanisms with no ACLs.
func (c *SecureCluster) NewUser() (user, password string) {
	c.t.Helper()
	user, password = c.Name(), uuid.NewString()
	// Kafka alters a user at most once in a request.
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		resps, err := c.Admin.AlterUserSCRAMs(c.newContext(), nil,
			[]kadm.UpsertSCRAM{{User: user, Mechanism: mechanism, Iterations: 4096, Password: password}})
		c.requireNoError(errors.Join(err, resps.Error()), "create user "+user)
	}
	c.waitForMetadataPropagation()
	return user, password
}

// GrantACLs lets a user do ops on the topics or groups whose names start with prefix, and waits until
// the brokers enforce it.
func (c *SecureCluster) GrantACLs(user string, resourceType kmsg.ACLResourceType, prefix string, ops ...kmsg.ACLOperation) {
	c.t.Helper()
	req := kmsg.NewPtrCreateACLsRequest()
	for _, op := range ops {
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: resourceType, ResourceName: prefix, ResourcePatternType: kmsg.ACLResourcePatternTypePrefixed,
			Principal: "User:" + user, Host: "*", Operation: op, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	operation := fmt.Sprintf("allow %s %v on %s", user, ops, prefix)
	resp, err := req.RequestWith(c.newContext(), c.Client)
	c.requireNoError(err, operation)
	for _, result := range resp.Results {
		c.requireNoError(toBrokerError(result.ErrorCode, result.ErrorMessage), operation)
	}
	c.waitForMetadataPropagation()
}

// waitForMetadataPropagation waits until every broker has applied all earlier changes to the cluster's metadata.
// Brokers apply one change fully before they show the next, so two later changes prove it.
func (c *SecureCluster) waitForMetadataPropagation() {
	c.t.Helper()
	group := c.NewGroup()
	c.SetGroupConfig(group, "share.auto.offset.reset=earliest")
	c.SetGroupConfig(group, "share.isolation.level=read_committed")
}

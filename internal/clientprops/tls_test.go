package clientprops

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os/exec"
	"path"
	"strings"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/hark-go/hark/internal/certtest"
)

// The broker trusts only ca, so the client has to send issuer too.
var (
	ca             = certtest.NewCA("ca")
	issuer         = ca.Intermediate("issuer")
	clientIdentity = issuer.Issue("ann")
	broker         = ca.Issue("broker")
	chain          = clientIdentity.CertPEM() + issuer.CertPEM()
)

// performHandshake connects client, with the server name name, to a server that has the broker's
// certificate.
func performHandshake(t *testing.T, client *tls.Config, name string, auth tls.ClientAuthType) (tls.ConnectionState, error) {
	l := requireValue(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: broker.TLS(), ClientAuth: auth, ClientCAs: ca.Pool()}))
	defer l.Close()
	raw := requireValue(net.Dial("tcp", l.Addr().String()))
	served := make(chan error)
	go func() {
		conn := requireValue(l.Accept())
		_, err := io.Copy(io.Discard, conn)
		conn.Close()
		served <- err
	}()
	client = client.Clone()
	client.ServerName = name
	conn := tls.Client(raw, client)
	defer conn.Close()
	err := conn.HandshakeContext(t.Context())
	if err == nil {
		err = conn.CloseWrite()
	}
	return conn.ConnectionState(), errors.Join(err, <-served)
}

func assertMutualTLS(t *testing.T, lines ...string) {
	t.Helper()
	if _, err := performHandshake(t, loadSettings(t, append(lines, "security.protocol=SSL")...).TLS, "broker", tls.RequireAndVerifyClientCert); err != nil {
		t.Error(err)
	}
}

func encodePEM(format string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: format, Bytes: der}))
}

func encryptClientKey(password string) []byte {
	return requireValue(pkcs8.MarshalPrivateKey(clientIdentity.Key, []byte(password), nil))
}

func writeJKS(t *testing.T, storePassword, keyPassword string) string {
	toJKSCertificate := func(id certtest.Identity) keystore.Certificate {
		return keystore.Certificate{Type: "X509", Content: id.Cert.Raw}
	}
	var b bytes.Buffer
	ks := keystore.New()
	key := keystore.PrivateKeyEntry{PrivateKey: clientIdentity.KeyDER(), CertificateChain: []keystore.Certificate{toJKSCertificate(clientIdentity), toJKSCertificate(issuer)}}
	if err := errors.Join(
		ks.SetTrustedCertificateEntry("CARoot", keystore.TrustedCertificateEntry{Certificate: toJKSCertificate(ca)}),
		ks.SetPrivateKeyEntry("client", key, []byte(keyPassword)),
		ks.Store(&b, []byte(storePassword)),
	); err != nil {
		t.Fatal(err)
	}
	return writeTempFile(t, b.Bytes())
}

func TestStores(t *testing.T) {
	trusted, certificate := "ssl.ca.location="+writeTempFile(t, ca.CertPEM()), "ssl.certificate.location="+writeTempFile(t, chain)
	continued := func(s string) string { return strings.ReplaceAll(strings.TrimSpace(s), "\n", " \\\n  ") }
	escaped := strings.NewReplacer("\n", `\n`).Replace
	sec1 := requireValue(x509.MarshalECPrivateKey(clientIdentity.Key))
	legacy := requireValue(x509.EncryptPEMBlock(rand.Reader, "EC PRIVATE KEY", sec1, []byte("k"), x509.PEMCipherAES256)) //nolint:staticcheck // users have such keys
	both := writeJKS(t, "s", "k")
	for name, lines := range map[string][]string{
		"PEM files":      {trusted, certificate, "ssl.key.location=" + writeTempFile(t, clientIdentity.KeyPEM())},
		"Windows PEM":    {trusted, certificate, "ssl.key.location=" + writeTempFile(t, "\ufeff"+strings.ReplaceAll(clientIdentity.KeyPEM(), "\n", "\r\n"))},
		"one file twice": {trusted, "ssl.certificate.location=" + writeTempFile(t, chain+clientIdentity.KeyPEM()), "ssl.key.location=" + writeTempFile(t, chain+clientIdentity.KeyPEM())},
		"CA directory":   {"ssl.ca.location=" + path.Dir(writeTempFile(t, ca.CertPEM())), certificate, "ssl.key.location=" + writeTempFile(t, encodePEM("EC PRIVATE KEY", sec1))},
		"DER CA":         {"ssl.ca.location=" + writeTempFile(t, ca.Cert.Raw), "ssl.keystore.location=" + writeTempFile(t, issuer.CertPEM()+clientIdentity.KeyPEM()+clientIdentity.CertPEM())},
		"encrypted key":  {trusted, certificate, "ssl.key.password=k", "ssl.key.location=" + writeTempFile(t, encodePEM("ENCRYPTED PRIVATE KEY", encryptClientKey("k")))},
		"OpenSSL 1 key":  {trusted, certificate, "ssl.key.password=k", "ssl.key.location=" + writeTempFile(t, pem.EncodeToMemory(legacy))},
		"inline, Java": {"ssl.truststore.type=PEM", "ssl.truststore.certificates=" + continued(ca.CertPEM()),
			"ssl.keystore.type=PEM", "ssl.keystore.certificate.chain=" + continued(chain), "ssl.keystore.key=" + continued(clientIdentity.KeyPEM())},
		"inline, librdkafka": {"ssl.ca.pem=" + escaped(ca.CertPEM()), "ssl.certificate.pem=" + escaped(chain), "ssl.key.pem=" + escaped(clientIdentity.KeyPEM())},
		"PKCS#12": {
			"ssl.truststore.password=t", "ssl.truststore.location=" + writeTempFile(t, requireValue(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{ca.Cert}, "t"))),
			"ssl.keystore.password=s", "ssl.keystore.location=" + writeTempFile(t, requireValue(pkcs12.LegacyDES.Encode(clientIdentity.Key, clientIdentity.Cert, []*x509.Certificate{issuer.Cert}, "s")))},
		"JKS": {"ssl.truststore.location=" + both, "ssl.truststore.password=s", "ssl.keystore.location=" + both, "ssl.keystore.password=s", "ssl.key.password=k"},
	} {
		t.Run(name, func(t *testing.T) { assertMutualTLS(t, lines...) })
	}
}

func TestStoresFromKeytool(t *testing.T) {
	if exec.Command("keytool", "-help").Run() != nil {
		t.Skip("needs Java's keytool")
	}
	t.Parallel()
	keytool := func(args ...string) {
		if out, err := exec.CommandContext(t.Context(), "keytool", append(args, "-noprompt")...).CombinedOutput(); err != nil {
			t.Fatalf("keytool: %v\n%s", err, out)
		}
	}
	source := writeTempFile(t, requireValue(pkcs12.Modern.Encode(clientIdentity.Key, clientIdentity.Cert, []*x509.Certificate{issuer.Cert}, "secret")))
	for _, format := range []string{"JKS", "PKCS12"} {
		dir := path.Dir(writeTempFile(t, ""))
		keytool("-importcert", "-file", writeTempFile(t, ca.CertPEM()), "-storetype", format, "-keystore", dir+"/trust", "-storepass", "secret")
		keytool("-importkeystore", "-srckeystore", source, "-srcstorepass", "secret", "-deststoretype", format, "-destkeystore", dir+"/key", "-deststorepass", "secret")
		keytool("-importcert", "-file", writeTempFile(t, ca.CertPEM()), "-keystore", dir+"/key", "-storepass", "secret")
		for _, trusted := range []string{"/trust", "/key"} {
			assertMutualTLS(t, "ssl.truststore.location="+dir+trusted, "ssl.truststore.password=secret", "ssl.keystore.location="+dir+"/key", "ssl.keystore.password=secret")
		}
	}
}

func TestInvalidStores(t *testing.T) {
	p12 := requireValue(pkcs12.Modern.Encode(clientIdentity.Key, clientIdentity.Cert, nil, "s"))
	key := func(content string) string { return "ssl.keystore.location=" + writeTempFile(t, chain+content) }
	for _, tc := range [][2]string{
		{"ssl.ca.location=" + writeTempFile(t, ""), "not a PEM"},
		{"ssl.ca.location=" + writeTempFile(t, clientIdentity.KeyPEM()), "holds no certificate"},
		{"ssl.ca.location=" + writeTempFile(t, chain[:len(chain)-40]), "incomplete"},
		{"ssl.ca.location=" + path.Dir(writeTempFile(t, "")), "holds no PEM certificate"},
		{"ssl.ca.location=a\nssl.ca.pem=b", "keep one"},
		{"ssl.key.location=-----BEGIN PRIVATE KEY-----hunter2", "path of a file"},
		{"ssl.keystore.key=" + clientIdentity.KeyPEM(), "backslash"},
		{"ssl.key.location=" + writeTempFile(t, clientIdentity.KeyPEM()), "no certificate is given"},
		{key(""), "no private key"},
		{key(broker.KeyPEM()), "does not belong"},
		{key(encodePEM("ENCRYPTED PRIVATE KEY", encryptClientKey("k"))), "check ssl.key.password"},
		{key(encodePEM("ENCRYPTED PRIVATE KEY", encryptClientKey("k"))) + "\nssl.key.password=hunter2", "check ssl.key.password"},
		{"ssl.keystore.password=hunter2\nssl.keystore.location=" + writeTempFile(t, p12), "password is wrong"},
		{"ssl.keystore.password=s\nssl.keystore.location=" + writeTempFile(t, p12[:100]), "cannot read it as PKCS#12"},
		{"ssl.keystore.password=hunter2\nssl.keystore.location=" + writeJKS(t, "s", "k"), "password is wrong"},
		{"ssl.keystore.password=hunter2\nssl.keystore.location=" + writeJKS(t, "hunter2", "k"), "check ssl.key.password"},
		{"ssl.keystore.location=" + writeTempFile(t, "\xce\xce\xce\xce"), "keytool -importkeystore"},
	} {
		assertRejected(t, "security.protocol=SSL\n"+tc[0], tc[1])
	}
}

func TestVerification(t *testing.T) {
	trustedCA, otherCA := "ssl.ca.location="+writeTempFile(t, ca.CertPEM()), "ssl.ca.location="+writeTempFile(t, certtest.NewCA("other").CertPEM())
	for _, tc := range []struct {
		trust, setting, name string
		connects             bool
	}{
		{trustedCA, "", "broker", true},
		{trustedCA, "", "other", false},
		{otherCA, "", "broker", false},
		{trustedCA, "ssl.endpoint.identification.algorithm=HTTPS", "other", false},
		{trustedCA, "ssl.endpoint.identification.algorithm=", "other", true},
		{trustedCA, "ssl.endpoint.identification.algorithm=none", "other", true},
		{otherCA, "ssl.endpoint.identification.algorithm=", "other", false},
		{otherCA, "enable.ssl.certificate.verification=false", "other", true},
	} {
		_, err := performHandshake(t, loadSettings(t, "security.protocol=SSL", tc.trust, tc.setting).TLS, tc.name, tls.NoClientCert)
		if (err == nil) != tc.connects {
			t.Errorf("%+v: %v", tc, err)
		}
	}
}

func TestVersionsAndSuites(t *testing.T) {
	connect := func(setting string) (tls.ConnectionState, error) {
		return performHandshake(t, loadSettings(t, "security.protocol=SSL", "ssl.ca.location="+writeTempFile(t, ca.CertPEM()), setting).TLS, "broker", tls.NoClientCert)
	}
	for setting, expected := range map[string]uint16{
		"ssl.protocol=TLSv1.3": tls.VersionTLS13, "ssl.protocol=TLSv1.2": tls.VersionTLS12,
		"ssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1":               tls.VersionTLS12,
		"ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384": tls.VersionTLS12,
	} {
		if state, err := connect(setting); err != nil || state.Version != expected {
			t.Errorf("%s: %s, %v", setting, tls.VersionName(state.Version), err)
		}
	}
	// A Go server never picks this suite of TLS 1.3 by itself.
	if _, err := connect("ssl.cipher.suites=TLS_AES_256_GCM_SHA384"); err == nil || !strings.Contains(err.Error(), "does not list") {
		t.Errorf("with another suite than the listed one: %v", err)
	}
}

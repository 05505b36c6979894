package clientprops

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hark-go/hark/internal/record"
)

func readTLS(s *propertySet) *tls.Config {
	// A store's format is detected from its content, as Java does for JKS and PKCS#12.
	for _, key := range []string{"ssl.truststore.type", "ssl.keystore.type"} {
		checkAllowedValues(s, s.takeEntry(key), "PKCS12", "PEM", "JKS", "P12")
	}
	checkAllowedValues(s, s.takeEntry("ssl.trustmanager.algorithm"), "PKIX", "SunX509")
	c := &tls.Config{
		RootCAs: readRootCAs(s,
			s.takeEntry("ssl.truststore.location", "ssl.ca.location"),
			s.takeEntry("ssl.truststore.certificates", "ssl.ca.pem"),
			s.takeEntry("ssl.truststore.password")),
		Certificates: readClientCertificates(s),
	}
	readTLSVersions(s, c)
	suites := readCipherSuites(s, c)

	identification := s.takeEntry("ssl.endpoint.identification.algorithm")
	checkAllowedValues(s, identification, "https", "none")
	skipHostName := identification.name != "" && !strings.EqualFold(identification.value, "https")
	verify := s.parseBool(s.takeEntry("enable.ssl.certificate.verification"), true)
	c.InsecureSkipVerify = skipHostName || !verify
	if roots := c.RootCAs; skipHostName && verify || suites != nil {
		c.VerifyConnection = func(state tls.ConnectionState) error {
			if suites != nil && !slices.Contains(suites, state.CipherSuite) { // Go has no switch for the suites of TLS 1.3
				return fmt.Errorf("%w: the broker chose %s, which ssl.cipher.suites does not list", record.ErrTLS, tls.CipherSuiteName(state.CipherSuite))
			}
			if skipHostName && verify {
				return verifyChain(state.PeerCertificates, roots)
			}
			return nil
		}
	}
	return c
}

// verifyChain verifies a server's certificate chain, but not its host name.
func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	if len(chain) == 0 {
		return errors.New("the broker sent no certificate")
	}
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: newCertPool(chain[1:])})
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

func readTLSVersions(s *propertySet, c *tls.Config) {
	c.MinVersion, c.MaxVersion = tls.VersionTLS12, tls.VersionTLS13
	if enabled := s.takeEntry("ssl.enabled.protocols"); enabled.value != "" {
		names := splitList(strings.ToLower(enabled.value))
		if !slices.Contains(names, "tlsv1.2") {
			c.MinVersion = tls.VersionTLS13
		}
		if !slices.Contains(names, "tlsv1.3") {
			c.MaxVersion = tls.VersionTLS12
		}
	}
	highest := s.takeEntry("ssl.protocol")
	checkAllowedValues(s, highest, "TLSv1.3", "TLSv1.2", "TLS", "SSL")
	if strings.EqualFold(highest.value, "TLSv1.2") {
		c.MaxVersion = tls.VersionTLS12
	}
	if c.MinVersion > c.MaxVersion {
		s.addError("ssl.enabled.protocols and ssl.protocol allow neither TLSv1.2 nor TLSv1.3")
	}
}

// readCipherSuites restricts c to those of the listed cipher suites that Go has, and returns them.
func readCipherSuites(s *propertySet, c *tls.Config) []uint16 {
	e := s.takeEntry("ssl.cipher.suites")
	if e.value == "" {
		return nil
	}
	names := splitList(strings.ToUpper(e.value))
	var versions []uint16
	for _, suite := range tls.CipherSuites() {
		version := slices.Max(suite.SupportedVersions)
		if slices.Contains(names, suite.Name) && c.MinVersion <= version && version <= c.MaxVersion {
			c.CipherSuites, versions = append(c.CipherSuites, suite.ID), append(versions, version)
		}
	}
	if versions == nil {
		s.addEntryError(e, "lists no suite that Go has for the enabled TLS versions: use names such as TLS_AES_128_GCM_SHA256, separated by commas")
		return nil
	}
	c.MinVersion, c.MaxVersion = slices.Min(versions), slices.Max(versions)
	return c.CipherSuites
}

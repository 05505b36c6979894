package clientprops

import (
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// readRootCAs returns the CAs that a file, a directory or inline PEM holds, or nil for the system's.
func readRootCAs(s *propertySet, location, inline, password entry) *x509.CertPool {
	if location.value == "probe" { // librdkafka's value for the system CAs
		location = entry{}
	}
	if location.value == "" && inline.value == "" {
		if password.value != "" {
			s.addEntryError(password, "would go unused: set ssl.truststore.location, or remove this")
		}
		return nil
	}
	if files, err := os.ReadDir(location.value); err == nil && inline.value == "" {
		return readCADirectory(s, location, files)
	}
	from, decoded, ok := loadStore(s, location, inline, decodeOptions{storePassword: password.value, certificatesOnly: true})
	if ok && len(decoded.certificates) == 0 {
		s.addEntryError(from, "holds no certificate")
	}
	return newCertPool(decoded.certificates)
}

func readCADirectory(s *propertySet, location entry, files []os.DirEntry) *x509.CertPool {
	var certificates []*x509.Certificate
	for _, file := range files {
		// Like OpenSSL, skip the directory's other files.
		if b, err := readFile(filepath.Join(location.value, file.Name())); err == nil {
			decoded, _ := decodePEM(decodeText(b), decodeOptions{certificatesOnly: true})
			certificates = append(certificates, decoded.certificates...)
		}
	}
	if len(certificates) == 0 {
		s.addEntryError(location, "directory %s holds no PEM certificate", location.formatValue())
	}
	return newCertPool(certificates)
}

func newCertPool(certificates []*x509.Certificate) *x509.CertPool {
	p := x509.NewCertPool()
	for _, c := range certificates {
		p.AddCert(c)
	}
	return p
}

// readClientCertificates returns the client's certificate, if one is set.
func readClientCertificates(s *propertySet) []tls.Certificate {
	storePassword, keyPassword := s.takeEntry("ssl.keystore.password"), s.takeEntry("ssl.key.password")
	options := decodeOptions{storePassword: storePassword.value, keyPassword: cmp.Or(keyPassword.value, storePassword.value)}
	var all keyStore
	var specified []string
	isReadable := true
	for _, source := range [][2]entry{
		{s.takeEntry("ssl.keystore.location"), {}},
		{s.takeEntry("ssl.certificate.location"), s.takeEntry("ssl.keystore.certificate.chain", "ssl.certificate.pem")},
		{s.takeEntry("ssl.key.location"), s.takeEntry("ssl.keystore.key", "ssl.key.pem")},
	} {
		if source[0].value != "" || source[1].value != "" {
			from, decoded, ok := loadStore(s, source[0], source[1], options)
			all.certificates, all.keys = append(all.certificates, decoded.certificates...), append(all.keys, decoded.keys...)
			specified, isReadable = append(specified, from.formatName()), isReadable && ok
		}
	}
	if specified == nil {
		for _, password := range []entry{storePassword, keyPassword} {
			if password.value != "" {
				s.addEntryError(password, "would go unused: set ssl.keystore.location or ssl.key.location, or remove this")
			}
		}
		return nil
	}
	identities, err := all.buildChains()
	if err != nil && isReadable {
		s.addError("%s: %w", strings.Join(specified, " and "), err)
	}
	return identities
}

// loadStore decodes a setting that is given either as a file or as inline PEM.
func loadStore(s *propertySet, location, inline entry, options decodeOptions) (from entry, decoded keyStore, ok bool) {
	var err error
	switch {
	case location.value != "" && inline.value != "":
		s.addEntryError(inline, "cannot be used together with %s: keep one of them", location.formatName())
		return inline, keyStore{}, false
	case inline.value != "":
		if decoded, err = decodePEM(inline.value, options); err != nil {
			s.addEntryError(inline, "%w", err)
		}
		return inline, decoded, err == nil
	case strings.HasPrefix(location.value, "classpath:"):
		s.addEntryError(location, "%s is on a Java class path: give the path of the file", location.formatValue())
		return location, keyStore{}, false
	case strings.Contains(location.value, pemBegin):
		s.addEntryError(location, "needs the path of a file, not its content")
		return location, keyStore{}, false
	}
	b, err := readFile(location.value)
	if err == nil {
		decoded, err = decodeStore(b, options)
	}
	if err != nil {
		s.addEntryError(location, "%s: %w", location.formatValue(), err)
	}
	return location, decoded, err == nil
}

// buildChains pairs each key with its certificate and that certificate's issuers, regardless of
// their order in st.
func (st keyStore) buildChains() ([]tls.Certificate, error) {
	switch {
	case len(st.keys) == 0:
		return nil, errors.New("no private key is given: add ssl.key.location or ssl.keystore.key, or use a store that has the key")
	case len(st.certificates) == 0:
		return nil, errors.New("no certificate is given: add ssl.certificate.location or ssl.keystore.certificate.chain")
	}
	var identities []tls.Certificate
	for _, key := range st.keys {
		i := slices.IndexFunc(st.certificates, func(c *x509.Certificate) bool { return matchesKey(c, key) })
		if i < 0 {
			return nil, errors.New("the private key does not belong to the certificate")
		}
		identity := tls.Certificate{PrivateKey: key, Leaf: st.certificates[i]}
		for rest := slices.Clone(st.certificates); i >= 0; {
			certificate := rest[i]
			identity.Certificate = append(identity.Certificate, certificate.Raw)
			rest = slices.DeleteFunc(rest, certificate.Equal)
			i = slices.IndexFunc(rest, func(c *x509.Certificate) bool { return slices.Equal(c.RawSubject, certificate.RawIssuer) })
		}
		identities = append(identities, identity)
	}
	return identities, nil
}

func matchesKey(c *x509.Certificate, key crypto.PrivateKey) bool {
	signer, isSigner := key.(crypto.Signer)
	public, isComparable := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	return isSigner && isComparable && public.Equal(signer.Public())
}

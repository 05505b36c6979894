// Package certtest creates temporary certificates for tests.
package certtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Identity is a certificate and its key. Its functions panic where only a broken
// source of randomness could make them fail.
type Identity struct {
	Cert *x509.Certificate
	Key  *ecdsa.PrivateKey
}

// NewCA returns a self-signed authority.
func NewCA(name string) Identity { return Identity{}.issueCertificate(name, true) }

// Intermediate returns an authority signed by ca.
func (ca Identity) Intermediate(name string) Identity { return ca.issueCertificate(name, true) }

// Issue returns a certificate for a server or client with this host name or IP address.
func (ca Identity) Issue(host string) Identity { return ca.issueCertificate(host, false) }

func (ca Identity) issueCertificate(name string, isCA bool) Identity {
	key := requireValue(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: isCA, BasicConstraintsValid: true,
	}
	if ip := net.ParseIP(name); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else if !isCA {
		template.DNSNames = []string{name}
	}
	if ca.Cert == nil {
		ca = Identity{template, key}
	}
	der := requireValue(x509.CreateCertificate(rand.Reader, template, ca.Cert, key.Public(), ca.Key))
	return Identity{requireValue(x509.ParseCertificate(der)), key}
}

// Pool returns a pool that trusts id alone.
func (id Identity) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(id.Cert)
	return pool
}

// TLS returns id as the Certificates of a tls.Config.
func (id Identity) TLS() []tls.Certificate {
	return []tls.Certificate{{Certificate: [][]byte{id.Cert.Raw}, PrivateKey: id.Key}}
}

// CertPEM returns the certificate as PEM.
func (id Identity) CertPEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: id.Cert.Raw}))
}

// KeyDER returns the key as PKCS#8.
func (id Identity) KeyDER() []byte { return requireValue(x509.MarshalPKCS8PrivateKey(id.Key)) }

// KeyPEM returns the key as PEM.
func (id Identity) KeyPEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: id.KeyDER()}))
}

func requireValue[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

package clientprops

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/sha1"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

// keyStore is the content of a PEM, PKCS#12 or JKS file.
type keyStore struct {
	certificates []*x509.Certificate
	keys         []crypto.PrivateKey
}

// decodeOptions are the passwords of a store, and whether to skip its keys.
type decodeOptions struct {
	storePassword, keyPassword string
	certificatesOnly           bool
}

const pemBegin = "-----BEGIN "

var errKeyPassword = errors.New("cannot decrypt the private key: check ssl.key.password")

func decodeStore(b []byte, options decodeOptions) (keyStore, error) {
	switch content := decodeText(b); {
	case bytes.HasPrefix(b, []byte{0xfe, 0xed, 0xfe, 0xed}):
		return decodeJKS(b, options)
	case bytes.HasPrefix(b, []byte{0xce, 0xce, 0xce, 0xce}):
		return keyStore{}, errors.New("JCEKS is not supported: convert it with keytool -importkeystore -srckeystore FILE -srcstoretype JCEKS -destkeystore store.p12 -deststoretype PKCS12")
	case strings.Contains(content, pemBegin):
		return decodePEM(content, options)
	case !bytes.HasPrefix(b, []byte{0x30}): // an ASN.1 sequence
		return keyStore{}, errors.New("this is not a PEM, DER, PKCS#12 or JKS file")
	}
	if certificates, err := x509.ParseCertificates(b); err == nil {
		return keyStore{certificates: certificates}, nil
	}
	return decodePKCS12(b, options)
}

func decodePKCS12(b []byte, options decodeOptions) (keyStore, error) {
	password := cmp.Or(options.storePassword, options.keyPassword)
	if certificates, err := pkcs12.DecodeTrustStore(b, password); err == nil {
		return keyStore{certificates: certificates}, nil
	}
	key, first, others, err := pkcs12.DecodeChain(b, password)
	switch {
	case errors.Is(err, pkcs12.ErrIncorrectPassword):
		return keyStore{}, errors.New("the PKCS#12 store's password is wrong or missing")
	case err != nil:
		return keyStore{}, fmt.Errorf("cannot read it as PKCS#12: %w (convert it to PEM with openssl pkcs12 -in FILE -out store.pem)", err)
	}
	return keyStore{append([]*x509.Certificate{first}, others...), []crypto.PrivateKey{key}}, nil
}

func decodeJKS(b []byte, options decodeOptions) (st keyStore, _ error) {
	if options.certificatesOnly && options.storePassword == "" {
		b = replaceJKSDigest(b)
	}
	jks := keystore.New(keystore.WithOrderedAliases(), keystore.WithCaseExactAliases())
	if err := jks.Load(bytes.NewReader(b), []byte(options.storePassword)); err != nil {
		return keyStore{}, fmt.Errorf("the JKS store's password is wrong or missing, or the file is damaged: %w", err)
	}
	for _, alias := range jks.Aliases() {
		chain, err := jks.GetPrivateKeyEntryCertificateChain(alias)
		switch {
		case err != nil:
			trusted, err := jks.GetTrustedCertificateEntry(alias)
			if err != nil {
				return keyStore{}, err
			}
			chain = []keystore.Certificate{trusted.Certificate}
		case options.certificatesOnly:
			chain = chain[:min(len(chain), 1)] // as Java, trust a key's own certificate only
		default:
			entry, err := jks.GetPrivateKeyEntry(alias, []byte(options.keyPassword))
			if err != nil {
				return keyStore{}, errKeyPassword
			}
			if err := st.addKey(entry.PrivateKey); err != nil {
				return keyStore{}, err
			}
		}
		for _, c := range chain {
			if err := st.addCertificate(c.Content); err != nil {
				return keyStore{}, err
			}
		}
	}
	return st, nil
}

// replaceJKSDigest returns the JKS store b with the digest for an empty password.
// The password of a trust store only checks its integrity, and Java skips that
// check when there is none. The keystore package cannot skip it.
func replaceJKSDigest(b []byte) []byte {
	const salt = "Mighty Aphrodite" // fixed by the JKS format
	content := b[:max(0, len(b)-sha1.Size)]
	digest := sha1.Sum(slices.Concat([]byte(salt), content))
	return slices.Concat(content, digest[:])
}

// pemBlock matches also where continuation lines or a shell have joined the
// lines, which encoding/pem does not allow.
var pemBlock = regexp.MustCompile(`-----BEGIN ([A-Z0-9 ]+)-----\s*` +
	`(?:Proc-Type: ?4,ENCRYPTED\s*DEK-Info: ?([\w-]+,[[:xdigit:]]+)\s)?` +
	`([A-Za-z0-9+/=\s]*)-----END [A-Z0-9 ]+-----`)

func decodePEM(content string, options decodeOptions) (st keyStore, _ error) {
	content = strings.NewReplacer(`\n`, "\n", `\r`, "\n").Replace(content) // as written in the environment
	blocks := pemBlock.FindAllStringSubmatch(content, -1)
	if len(blocks) == 0 || len(blocks) != strings.Count(content, pemBegin) {
		return keyStore{}, errors.New("the PEM text is incomplete or damaged: in a properties file, end each of its lines but the last with a backslash")
	}
	for _, match := range blocks {
		blockType, cipher, body := match[1], match[2], strings.Join(strings.Fields(match[3]), "")
		block, _ := pem.Decode(fmt.Appendf(nil, "-----BEGIN X-----\n%s\n-----END X-----\n", body))
		var err error
		switch {
		case block == nil:
			err = fmt.Errorf("the %s block is damaged", blockType)
		case blockType == "CERTIFICATE":
			err = st.addCertificate(block.Bytes)
		case options.certificatesOnly || !strings.HasSuffix(blockType, "PRIVATE KEY"):
		case blockType == "ENCRYPTED PRIVATE KEY":
			err = st.addEncryptedKey(block.Bytes, options.keyPassword)
		case cipher != "":
			block.Headers["DEK-Info"] = cipher
			der, _ := x509.DecryptPEMBlock(block, []byte(options.keyPassword)) //nolint:staticcheck // weak, but users have such keys
			if st.addKey(der) != nil {
				err = errKeyPassword
			}
		default:
			err = st.addKey(block.Bytes)
		}
		if err != nil {
			return keyStore{}, err
		}
	}
	return st, nil
}

func (st *keyStore) addCertificate(der []byte) error {
	c, err := x509.ParseCertificate(der)
	if err != nil {
		return fmt.Errorf("certificate %d: %w", len(st.certificates)+1, err)
	}
	st.certificates = append(st.certificates, c)
	return nil
}

func (st *keyStore) addKey(der []byte) error {
	key, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		key, err = x509.ParsePKCS1PrivateKey(der)
	}
	if err != nil {
		key, err = x509.ParseECPrivateKey(der)
	}
	if err != nil {
		return errors.New("the private key is damaged, or not an RSA, ECDSA or Ed25519 key")
	}
	st.keys = append(st.keys, key)
	return nil
}

func (st *keyStore) addEncryptedKey(der []byte, password string) (err error) {
	defer func() {
		if recover() != nil { // pkcs8 does not check the sizes that it passes to the cipher
			err = errors.New("the encrypted private key is damaged")
		}
	}()
	key, err := pkcs8.ParsePKCS8PrivateKey(der, []byte(password))
	switch {
	case err == nil:
		st.keys = append(st.keys, key)
		return nil
	case password == "" || strings.Contains(err.Error(), "incorrect password"):
		return errKeyPassword
	}
	return fmt.Errorf("%w: re-encrypt the key with openssl pkcs8 -topk8 -v2 aes-256-cbc -in FILE -out key.pem", err)
}

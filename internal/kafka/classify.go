package kafka

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/hark-go/hark/internal/record"
)

// ClassifyError wraps an error from kgo, the network or TLS with the matching sentinel
// error of package listener. Any other error, or one that already wraps a sentinel,
// is returned unchanged.
func ClassifyError(err error) error {
	if err == nil || IsAny(err, record.ErrConfig, record.ErrUnreachable, record.ErrTLS,
		record.ErrAuthentication, record.ErrAuthorization, record.ErrUnsupported, record.ErrTooLarge, record.ErrRefused) {
		return err
	}
	c := findErrorClass(err)
	switch {
	case c.sentinel == nil:
		return err
	case c.hint == "":
		return fmt.Errorf("%w: %w", c.sentinel, err)
	}
	return fmt.Errorf("%w: %w (%s)", c.sentinel, err, c.hint)
}

// errorClass is the sentinel of an error, and the remedy that its message suggests.
type errorClass struct {
	sentinel error
	hint     string
}

func findErrorClass(err error) errorClass {
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case IsAny(err, kerr.SaslAuthenticationFailed):
		return errorClass{record.ErrAuthentication, "check the user name, the password or token, and the SASL mechanism"}
	case IsAny(err, kerr.UnsupportedSaslMechanism):
		return errorClass{record.ErrAuthentication, "use a SASL mechanism that the broker has enabled"}
	case IsAny(err, kerr.IllegalSaslState):
		return errorClass{record.ErrAuthentication, "this port does not use SASL: use the broker's SASL port, or remove the credentials"}
	case IsAny(err, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed,
		kerr.TransactionalIDAuthorizationFailed, kerr.DelegationTokenAuthorizationFailed):
		return errorClass{record.ErrAuthorization, ""}
	case IsAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge):
		return errorClass{record.ErrTooLarge, ""}
	case IsAny(err, kerr.InvalidRecord):
		return errorClass{record.ErrRefused, "a compacted topic needs a key"}
	case IsAny(err, kerr.UnsupportedVersion), containsText(err, "broker is too old"):
		return errorClass{record.ErrUnsupported, ""}

	case hasErrorType[x509.UnknownAuthorityError](err):
		return errorClass{record.ErrTLS, "trust the CA that signed the broker's certificate: set TLS.RootCAs or ssl.truststore.location"}
	case hasErrorType[x509.HostnameError](err):
		return errorClass{record.ErrTLS, "connect by a name that the broker's certificate lists, or set TLS.ServerName"}
	case hasErrorType[*tls.CertificateVerificationError](err), hasErrorType[x509.CertificateInvalidError](err):
		return errorClass{record.ErrTLS, "check the broker's certificate and this machine's clock"}
	case hasErrorType[tls.RecordHeaderError](err):
		return errorClass{record.ErrTLS, hintDisableTLS}
	case containsText(err, "tls alert record"):
		return errorClass{record.ErrTLS, hintEnableTLS}
	case op != nil && op.Op == "remote error": // how crypto/tls reports an alert
		if containsText(op, "certificate") || containsText(op, "handshake failure") {
			return errorClass{record.ErrTLS, "the broker may require a client certificate from a CA that it trusts: set TLS.Certificates or ssl.keystore.location"}
		}
		return errorClass{record.ErrTLS, "check the TLS versions and the client certificate that the broker accepts"}

	case hasErrorType[*net.DNSError](err):
		return errorClass{record.ErrUnreachable, "check the host name"}
	case op != nil, IsAny(err, io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, os.ErrDeadlineExceeded), containsText(err, "broker connection has died"):
		return errorClass{record.ErrUnreachable, ""}
	}
	return errorClass{}
}

const (
	hintEnableTLS  = "this port expects TLS: set TLS, or security.protocol to SSL or SASL_SSL"
	hintDisableTLS = "this port does not use TLS: use the broker's TLS port, or disable TLS"
)

// IsAny reports whether err is one of targets.
func IsAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

func hasErrorType[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// containsText matches the errors that kgo and crypto/tls do not export.
func containsText(err error, text string) bool { return strings.Contains(err.Error(), text) }

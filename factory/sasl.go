package factory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/hark-go/hark/internal/oauth"
)

// SASL is an authentication mechanism with its credentials. The zero value disables
// authentication. However it is printed or encoded, it shows only the mechanism and
// the user name.
type SASL struct {
	name, user string
	err        error // reported by Config.ClientOptions

	// Secrets are kept only in closures, where reflection cannot reach them.
	mechanism func() sasl.Mechanism
	tokens    oauth.Source
}

// SASLPlain authenticates with PLAIN. It sends the password in clear text, so use it
// with TLS.
func SASLPlain(user, password string) SASL {
	return newPasswordSASL(user, password, plain.Auth{User: user, Pass: password}.AsMechanism())
}

// SASLScram256 authenticates with SCRAM-SHA-256.
func SASLScram256(user, password string) SASL {
	return newPasswordSASL(user, password, scram.Auth{User: user, Pass: password}.AsSha256Mechanism())
}

// SASLScram512 authenticates with SCRAM-SHA-512.
func SASLScram512(user, password string) SASL {
	return newPasswordSASL(user, password, scram.Auth{User: user, Pass: password}.AsSha512Mechanism())
}

func newPasswordSASL(user, password string, m sasl.Mechanism) SASL {
	s := SASL{name: m.Name(), user: user, mechanism: func() sasl.Mechanism { return m }}
	if user == "" {
		s.err = fmt.Errorf("the %s user name is empty", s.name)
	}
	if password == "" {
		s.err = errors.Join(s.err, fmt.Errorf("the %s password is empty", s.name))
	}
	return s
}

// SASLOAuth authenticates with OAUTHBEARER. All connections share a token until 80% of
// its lifetime has passed or a broker rejects it; then source is called again, never
// concurrently. A token with a zero expiry is used for one authentication only.
func SASLOAuth(source func(ctx context.Context) (token string, expires time.Time, err error)) SASL {
	if source == nil {
		return SASL{name: "OAUTHBEARER", err: errors.New("the OAuth token source is nil")}
	}
	return SASL{name: "OAUTHBEARER", tokens: source}.WithExtensions(nil)
}

// SASLClientCredentials is [SASLOAuth] with tokens from an OpenID Connect or
// OAuth server, by the client credentials grant.
func SASLClientCredentials(tokenURL, clientID, clientSecret string, scopes ...string) SASL {
	source, err := oauth.NewClientCredentialsSource(tokenURL, clientID, clientSecret, slices.Clone(scopes), nil)
	s := SASLOAuth(source)
	s.user, s.err = clientID, err
	return s
}

var extensionName = regexp.MustCompile(`^[A-Za-z]+$`)

// WithExtensions returns an OAUTHBEARER mechanism that sends these SASL extensions,
// such as Confluent Cloud's logicalCluster and identityPoolId.
func (s SASL) WithExtensions(extensions map[string]string) SASL {
	if s.tokens == nil {
		if s.err == nil {
			s.err = errors.New("only OAUTHBEARER takes SASL extensions")
		}
		return s
	}
	for _, name := range slices.Sorted(maps.Keys(extensions)) {
		if name == "auth" || !extensionName.MatchString(name) {
			s.err = errors.Join(s.err, fmt.Errorf(`SASL extension %q needs a name of letters only, other than "auth"`, name))
		}
	}
	m := oauth.NewMechanism(s.tokens, maps.Clone(extensions))
	s.mechanism = func() sasl.Mechanism { return m }
	return s
}

func (s SASL) String() string {
	switch {
	case s.name == "":
		return "none"
	case s.user == "":
		return s.name
	}
	return fmt.Sprintf("%s as %q", s.name, s.user)
}

// MarshalText returns what String does.
func (s SASL) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

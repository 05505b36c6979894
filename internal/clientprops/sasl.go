package clientprops

import (
	"cmp"
	"crypto/tls"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/hark-go/hark/internal/oauth"
)

// The SASL mechanisms.
const (
	Plain       = "PLAIN"
	Scram256    = "SCRAM-SHA-256"
	Scram512    = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
	IAM         = "AWS_MSK_IAM"

	supportedMechanisms = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM"
)

// SASLSettings is a SASL mechanism and its credentials. Mechanism is empty without SASL.
type SASLSettings struct {
	Mechanism       string
	User, Password  string
	DelegationToken bool // User and Password are a token's ID and HMAC
	TokenSource     oauth.Source
	Extensions      map[string]string
	IAM             IAMOptions
}

const (
	jaasKey       = "sasl.jaas.config"
	jaasOption    = jaasKey + " " // the key prefix of its options
	jaasExtension = "extension_"
)

// moduleMechanisms are the mechanisms that each JAAS login module can be used with.
var moduleMechanisms = map[string][]string{
	"PlainLoginModule":       {Plain, Scram256, Scram512},
	"ScramLoginModule":       {Plain, Scram256, Scram512},
	"OAuthBearerLoginModule": {OAuthBearer},
	"IAMLoginModule":         {IAM},
}

// readSASL returns the zero value if it adds a validation error to s.
func readSASL(s *propertySet) SASLSettings {
	errorCount := len(s.validationErrors)
	module, extensions := addJAAS(s)
	specified := s.takeEntry("sasl.mechanism", "sasl.mechanisms")
	l := SASLSettings{Mechanism: strings.ToUpper(strings.ReplaceAll(specified.value, "_", "-"))}
	switch l.Mechanism {
	case "":
		l.Mechanism = map[string]string{"PlainLoginModule": Plain, "OAuthBearerLoginModule": OAuthBearer, "IAMLoginModule": IAM}[module]
	case "AWS-MSK-IAM":
		l.Mechanism = IAM
	}
	switch {
	case l.Mechanism == "":
		s.addError("sasl.mechanism is not set: use %s", supportedMechanisms)
	case !slices.Contains([]string{Plain, Scram256, Scram512, OAuthBearer, IAM}, l.Mechanism):
		s.addEntryError(specified, "%s is not supported: use %s, or pass a franz-go mechanism in Config.Options", specified.formatValue(), supportedMechanisms)
	case module != "" && !slices.Contains(moduleMechanisms[module], l.Mechanism):
		s.addEntryError(specified, "%s is incompatible with the %s of sasl.jaas.config", l.Mechanism, module)
	}
	if len(s.validationErrors) > errorCount {
		s.hasInvalidSASL = true
		return SASLSettings{}
	}

	switch {
	case l.Mechanism == IAM || l.Mechanism == OAuthBearer && hasIAMCallbackHandler(s):
		l = SASLSettings{Mechanism: IAM, IAM: readIAMOptions(s)}
	case l.Mechanism == OAuthBearer:
		readOAuth(s, &l, extensions)
	default:
		readPasswordCredentials(s, &l)
	}
	if len(s.validationErrors) > errorCount {
		return SASLSettings{}
	}
	return l
}

// addJAAS adds the options of sasl.jaas.config to s. It returns the
// module's name without its package, and the SASL extensions.
func addJAAS(s *propertySet) (module string, extensions map[string]string) {
	extensions = map[string]string{}
	e := s.takeUnchecked(jaasKey) // references are checked by option, since the environment can override each
	s.checkEncoding(e)
	if e.value == "" {
		return "", extensions
	}
	j, err := parseJAAS(e.value)
	if err != nil {
		s.checkReferences(e)
		s.addEntryError(e, "%w", err)
		return "", extensions
	}
	module = j.module[strings.LastIndexByte(j.module, '.')+1:]
	if moduleMechanisms[module] == nil {
		s.addEntryError(e, "login module %.100q is not supported: use PlainLoginModule, ScramLoginModule, OAuthBearerLoginModule or IAMLoginModule", module)
		return "", extensions
	}
	for _, name := range slices.Sorted(maps.Keys(j.options)) {
		option := entry{name: e.name + " option " + name, value: j.options[name], layer: e.layer, isLiteral: e.isLiteral}
		if extension, ok := strings.CutPrefix(name, jaasExtension); ok && module == "OAuthBearerLoginModule" {
			s.checkReferences(option)
			extensions[extension] = option.value
		} else if name != "serviceName" { // only Kerberos has one
			s.addEntry(jaasOption+canonicalizeKey(name), option)
		}
	}
	return module, extensions
}

func readPasswordCredentials(s *propertySet, l *SASLSettings) {
	l.User = s.takeEntry("sasl.username", jaasOption+"username").value
	l.Password = s.takeEntry("sasl.password", jaasOption+"password").value
	if l.User == "" || l.Password == "" {
		s.addError("%s needs a user name and a password: set sasl.username and sasl.password, or give both in sasl.jaas.config", l.Mechanism)
	}
	if l.Mechanism != Plain {
		l.DelegationToken = s.parseBool(s.takeEntry(jaasOption+"tokenauth"), false)
	}
}

func readOAuth(s *propertySet, l *SASLSettings, extensions map[string]string) {
	const prefix = "sasl.oauthbearer."
	checkAllowedValues(s, s.takeEntry("sasl.login.callback.handler.class"),
		"org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
		"org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerLoginCallbackHandler")
	checkAllowedValues(s, s.takeEntry(prefix+"jwt.retriever.class"),
		"org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever",
		"org.apache.kafka.common.security.oauthbearer.ClientCredentialsJwtRetriever",
		"org.apache.kafka.common.security.oauthbearer.FileJwtRetriever")
	checkAllowedValues(s, s.takeEntry(prefix+"method"), "oidc")
	checkAllowedValues(s, s.takeEntry(prefix+"grant.type"), "client_credentials")

	listed := s.takeEntry(prefix + "extensions")
	for _, pair := range splitList(listed.value) {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			s.addEntryError(listed, "write the extensions as name=value,name=value")
		}
		extensions[name] = value
	}
	l.Extensions = extensions

	endpoint := s.takeEntry(prefix + "token.endpoint.url")
	if u, err := url.Parse(endpoint.value); err == nil && u.Scheme == "file" {
		l.TokenSource = newTokenFileSource(cmp.Or(u.Path, u.Opaque))
		return
	}
	l.User = s.takeEntry(prefix+"client.id", prefix+"client.credentials.client.id", jaasOption+"clientid").value
	secret := s.takeEntry(prefix+"client.secret", prefix+"client.credentials.client.secret", jaasOption+"clientsecret").value
	scopes := strings.Fields(s.takeEntry(prefix+"scope", jaasOption+"scope").value)
	var trusted *tls.Config
	if roots := readRootCAs(s,
		s.takeEntry("https.ca.location", jaasOption+"ssl.truststore.location"),
		s.takeEntry("https.ca.pem", jaasOption+"ssl.truststore.certificates"),
		s.takeEntry(jaasOption+"ssl.truststore.password"),
	); roots != nil {
		trusted = &tls.Config{RootCAs: roots}
	}
	s.takeEntry(jaasOption + "ssl.truststore.type")
	if endpoint.value == "" {
		s.addError("OAUTHBEARER needs %stoken.endpoint.url; for tokens from elsewhere, use factory.SASLOAuth in code", prefix)
		return
	}
	var err error
	if l.TokenSource, err = oauth.NewClientCredentialsSource(endpoint.value, l.User, secret, scopes, trusted); err != nil {
		s.addError("%w", err)
	}
}

// checkAllowedValues adds a validation error if e is set to none of values, ignoring case. The
// error suggests the first.
func checkAllowedValues(s *propertySet, e entry, values ...string) {
	if e.value != "" && !slices.ContainsFunc(values, func(v string) bool { return strings.EqualFold(v, e.value) }) {
		s.addEntryError(e, "%s is not supported: use %s", e.formatValue(), values[0])
	}
}

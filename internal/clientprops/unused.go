package clientprops

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

var (
	// securityKey matches the keys that must not be ignored, under any prefix.
	securityKey = regexp.MustCompile(`(^|\W)((ssl|tls|sasl|jaas|security|https|keystore|truststore)(\W|$)|(ssl|sasl)[a-z]|(username|password)$)`)

	// ignorableKey matches those among them that neither grant nor restrict anything
	// here: timing, JVM internals, and settings of other servers than brokers.
	ignorableKey = regexp.MustCompile(`^(` + strings.Join([]string{
		`sasl\.login\.(refresh|retry|connect|read)\..*`,
		`sasl\.kerberos\.(service\.name|kinit\.cmd|min\.time\.before\.relogin|ticket\.renew\..*)`,
		`sasl\.oauthbearer\.(header\.urlencode|(scope|sub)\.claim\.name|clock\.skew\.seconds|jwks\.endpoint\.re.*)`,
		`ssl\.(keymanager\.algorithm|trustmanager\.algorithm|truststore\.type|keystore\.type|protocol|enabled\.protocols|endpoint\.identification\.algorithm)`,
		`enable\.ssl\.certificate\.verification`,
		`(.*\.)?schema\.registry\..*`,
	}, "|") + `)$`)
)

var (
	// kafkaSecurityKey matches the security keys of an application's file that are
	// meant for Kafka, unlike spring.datasource.password and HTTPS_PROXY.
	kafkaSecurityKey = regexp.MustCompile(`kafka|(^|\.)(sasl|jaas|security\.protocol)(\.|$)|` +
		`^((producer|consumer|admin)\.)?ssl\.(trust|key|ca\.|certificate|crl|cipher|engine)`)

	// credentialKey matches the names that applications give to credentials after their Kafka prefix.
	credentialKey = regexp.MustCompile(`^(user|pass|pwd|token|mechanism|api\.(key|secret)|` +
		`((client|ca|trusted)\.)?(ca|cert|certificate|secret)(\.(key|file|path|location))*)$`)

	// addressKey matches the keys that probably hold the addresses of brokers.
	addressKey = regexp.MustCompile(`(^|\W)(bootstrap(\.?(servers?|urls?|address))?|brokers|broker\.?(list|urls?))$|kafka\.(broker|servers)$`)

	// prefixedAddressKey matches further such keys after a Kafka prefix.
	prefixedAddressKey = regexp.MustCompile(`^(host|url|server|endpoint|addr|address)s?$`)

	// commandKey matches the first word of a shell, Dockerfile or YAML line, which a properties file takes for the key.
	commandKey = regexp.MustCompile(`^(set|setx|declare|env|\$env|\.)$`)
)

// rejectUnused adds a validation error for each setting that was not read and must not be ignored.
func rejectUnused(s *propertySet, protocol string) {
	for _, key := range slices.Sorted(maps.Keys(s.entries)) {
		if s.taken[key] || ignorableKey.MatchString(key) {
			continue
		}
		for _, e := range s.entries[key] {
			if e.value == "" && e.formatName() == e.name {
				continue
			}
			if reason := explainUnused(s, key, e, protocol); reason != "" {
				s.addEntryError(e, "%s", reason)
			}
		}
	}
}

// explainUnused returns why the unused entry e is an error, or "" if it may be ignored.
func explainUnused(s *propertySet, key string, e entry, protocol string) string {
	if similarKey := findSimilarKey(s, key, e); similarKey != "" {
		return "is not a setting: did you mean " + formatSuggestion(similarKey, key, e) + "?"
	}
	value := strings.ToUpper(e.value)
	isAddress := addressKey.MatchString(key) || e.scope == kafkaScope && prefixedAddressKey.MatchString(key)
	switch {
	case key == fileKey:
		return "is read only from the environment: put that file's settings in this one"
	case strings.HasPrefix(key, "spring.config.activate."):
		return "Spring profiles are not supported: use a file that has the settings of one profile"
	case commandKey.MatchString(key) && strings.Contains(e.value, "="):
		return "is not a setting: write each line as key=value or export KEY=value"
	case securityKey.MatchString(key) && (e.scope != applicationScope || kafkaSecurityKey.MatchString(key) || e.name == "username" || e.name == "password"):
		return explainUnusedSecurity(s, key, e, protocol)
	case e.scope == kafkaScope && credentialKey.MatchString(key):
		return "would be ignored: write it as one of the sasl.* or ssl.* settings, or remove it"
	case protocol == "PLAINTEXT" && strings.HasSuffix(value, "SSL") && isProtocol(value):
		return "would be ignored: write it as security.protocol"
	case isAddress && !isComment(key) && !strings.Contains(key, "controller") && !slices.ContainsFunc(brokerKeys, s.isSet):
		return "would be ignored, and no other setting lists a broker: write it as bootstrap.servers"
	}
	return ""
}

func explainUnusedSecurity(s *propertySet, key string, e entry, protocol string) string {
	start := securityKey.FindStringSubmatchIndex(key)[4]
	bare := key[start:]
	switch {
	case s.hasInvalidSASL && strings.HasPrefix(key, "sasl."): // calling it unused would only mislead
		return ""
	case key == "username" || key == "password":
		return "is not a setting: if it belongs to sasl.jaas.config, end the line before it with a backslash; otherwise write sasl." + key
	case key == "java.security.auth.login.config" || strings.HasPrefix(key, "jaas."):
		return "configures a JVM: write the login module and its options in sasl.jaas.config"
	case start > 0 && (s.taken[bare] || ignorableKey.MatchString(bare)) && s.hasValue(bare, func(value string) bool { return value == e.value }):
		return "" // a copy for Kafka Connect's or Streams' inner clients
	case start > 0 && s.taken[bare]:
		return "would be ignored: write it as " + bare
	case strings.HasPrefix(key, "sasl.") && !strings.HasPrefix(protocol, "SASL"):
		return "would go unused, since security.protocol is " + protocol + ": set that to SASL_SSL or SASL_PLAINTEXT, or remove this"
	case strings.HasPrefix(key, "ssl.") && !strings.HasSuffix(protocol, "SSL"):
		return "would go unused, since security.protocol is " + protocol + ": set that to SSL or SASL_SSL, or remove this"
	}
	return "Hark does not support this together with the other settings: check its spelling, or remove it"
}

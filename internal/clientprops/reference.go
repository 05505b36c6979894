package clientprops

import (
	"fmt"
	"regexp"
)

// variableName needs an underscore, so that a password such as $ECRET is not taken for a reference.
const variableName = `[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+`

var (
	providerReference = regexp.MustCompile(`\$\{[^:}]+:[^}]+\}`)

	// bracedReference matches ${name} anywhere in a value. The second group is any default value.
	bracedReference = regexp.MustCompile(`\$\{([\w.-]*)([^}]*)\}`)

	// wholeValueReference matches the forms of shells, Kubernetes, Windows and templates.
	// They could be parts of a password, so they count only as a whole value.
	wholeValueReference = regexp.MustCompile(`^(\$` + variableName + `|\$\(` + variableName + `\)|%` + variableName + `%|\{\{ *[\w.]+ *\}\})$`)

	wholeVariableName = regexp.MustCompile(`^` + variableName + `$`)
	secretSettingName = regexp.MustCompile(`(?i)password|secret|token|jaas|extension|key([._-]pem)?$`)
)

// checkReferences records an error if e's value has a reference that nothing has expanded.
func (s *propertySet) checkReferences(e entry) {
	if s.isSet("config.providers") && providerReference.MatchString(e.value) {
		s.addEntryError(e, "refers to one of config.providers, which are Java classes: give the value itself, or set it in the environment")
		return
	}
	if reference := describeReference(e); reference != "" && !e.isLiteral {
		s.referenceErrors = append(s.referenceErrors, fmt.Errorf("%s: has the unexpanded reference %s: give the value itself, "+
			"or override it in the environment; to keep it literal, put the whole setting's value in single quotes", e.formatName(), reference))
	}
}

// describeReference returns the first reference in e's value, or "". It omits a
// default value, and a name that may be part of a secret.
func describeReference(e entry) string {
	match := bracedReference.FindStringSubmatch(e.value)
	if match == nil {
		return wholeValueReference.FindString(e.value)
	}
	reference, name, defaultValue := match[0], match[1], match[2]
	switch {
	case reference != e.value && secretSettingName.MatchString(e.name) && !wholeVariableName.MatchString(name):
		return "${...}"
	case defaultValue != "":
		return "${" + name + ":...}"
	}
	return reference
}

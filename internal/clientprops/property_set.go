package clientprops

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// propertySet holds the settings during parsing. It records which keys were read, so that no
// security setting is ignored, and collects the validation errors. One goroutine uses it.
type propertySet struct {
	entries          map[string][]entry // by canonical key, one for each spelling
	taken            map[string]bool
	validationErrors []error
	referenceErrors  []error
	hasInvalidSASL   bool // the mechanism is unknown, so no other SASL setting was taken
}

// entry is one setting. The zero value is an absent setting.
type entry struct {
	name      string // as the user wrote it
	value     string
	layer     int // a higher layer overrides a lower one
	scope     scope
	isLiteral bool // value was quoted, so ${...} in it is no reference
}

// environmentLayer is above a file's layers: 0, and 1 for Spring's consumer settings.
const environmentLayer = 2

// scope is the namespace of an entry's name. It decides whether an unknown name is a mistake.
type scope uint8

const (
	clientScope      scope = iota // a client.properties file
	kafkaScope                    // a file's key that starts with spring.kafka., kafka. or KAFKA_
	applicationScope              // any other key of a Spring or dotenv file
	environmentScope              // a variable with the prefix, which other programs use too
)

func newPropertySet() *propertySet {
	return &propertySet{entries: map[string][]entry{}, taken: map[string]bool{}}
}

func newEntry(name, rawValue string) entry {
	value := trimQuotes(rawValue)
	// Concatenated files have a byte order mark at the start of each.
	return entry{name: strings.TrimPrefix(name, "\ufeff"), value: value, isLiteral: value != strings.TrimSpace(rawValue)}
}

var separators = strings.NewReplacer("_", ".", "-", ".")

// canonicalizeKey maps security.protocol, SECURITY_PROTOCOL and security-protocol to the same key.
func canonicalizeKey(name string) string {
	return separators.Replace(strings.ToLower(trimQuotes(name)))
}

// addEntry stores e under a canonical key. It replaces an entry with the same name and layer.
func (s *propertySet) addEntry(key string, e entry) {
	others := slices.DeleteFunc(s.entries[key], func(other entry) bool { return other.name == e.name && other.layer == e.layer })
	s.entries[key] = append(others, e)
}

// hasValue reports whether any spelling of key has a value that satisfies matches.
func (s *propertySet) hasValue(key string, matches func(value string) bool) bool {
	return slices.ContainsFunc(s.entries[key], func(e entry) bool { return matches(e.value) })
}

// isSet reports whether any spelling of key has a value.
func (s *propertySet) isSet(key string) bool {
	return s.hasValue(key, func(value string) bool { return value != "" })
}

// trimQuotes drops the white space and one pair of quotes around a value.
func trimQuotes(value string) string {
	value = strings.TrimSpace(value)
	if n := len(value); n >= 2 && value[0] == value[n-1] && (value[0] == '"' || value[0] == '\'') {
		return value[1 : n-1]
	}
	return value
}

// resolveConflict decides between two spellings of one setting. An empty value overrides nothing.
func (s *propertySet) resolveConflict(a, b entry) entry {
	switch {
	case a.name == "", a.value == "" && b.name != "", b.layer > a.layer && b.value != "":
		return b
	case a.layer == b.layer && b.value != "" && a.value != b.value:
		s.addEntryError(b, "disagrees with %s: keep one of them", a.formatName())
	}
	return a
}

// takeEntry returns the setting with any of keys, marks those keys as read, and validates its
// value.
func (s *propertySet) takeEntry(keys ...string) entry {
	e := s.takeUnchecked(keys...)
	s.checkEncoding(e)
	s.checkReferences(e)
	return e
}

func (s *propertySet) takeUnchecked(keys ...string) entry {
	var e entry
	for _, key := range keys {
		s.taken[key] = true
		for _, spelling := range s.entries[key] {
			e = s.resolveConflict(e, spelling)
		}
	}
	return e
}

func (s *propertySet) checkEncoding(e entry) {
	if !utf8.ValidString(e.value) || strings.ContainsRune(e.value, utf8.RuneError) {
		s.addEntryError(e, `has bytes that are not UTF-8: save the file as UTF-8, or write the character as \uXXXX`)
	}
}

// addEntryError adds a validation error that names e.
func (s *propertySet) addEntryError(e entry, format string, args ...any) {
	s.validationErrors = append(s.validationErrors, fmt.Errorf("%s: %w", e.formatName(), fmt.Errorf(format, args...)))
}

// addError adds a validation error that concerns no single setting.
func (s *propertySet) addError(format string, args ...any) {
	s.validationErrors = append(s.validationErrors, fmt.Errorf(format, args...))
}

// parseBool returns the value of e, or unset if it is empty or invalid.
func (s *propertySet) parseBool(e entry, unset bool) bool {
	if e.value == "" {
		return unset
	}
	b, err := strconv.ParseBool(strings.ToLower(e.value))
	if err != nil {
		s.addEntryError(e, "%s is not true or false", e.formatValue())
		return unset
	}
	return b
}

var (
	printableName  = regexp.MustCompile(`^[\w. \[\]-]{0,100}`)
	printableValue = regexp.MustCompile(`^[^=\n]{0,200}`)
)

// formatName returns the name up to its first unexpected character, since a mistyped line may have
// its value in its name.
func (e entry) formatName() string {
	label := printableName.FindString(trimQuotes(e.name))
	if label != trimQuotes(e.name) {
		label += "..."
	}
	return label
}

const joinedLinesAdvice = "put each setting on a line of its own, and check for a backslash at the end of the line"

// formatValue quotes a non-secret value. It truncates it at "=" or a newline, since a joined line
// may contain a secret.
func (e entry) formatValue() string {
	shown := printableValue.FindString(e.value)
	if shown != e.value {
		shown += "..."
	}
	return strconv.Quote(shown)
}

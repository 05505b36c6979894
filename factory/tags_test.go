package factory

import (
	"errors"
	"reflect"
	"strings"
	"testing"
)

func TestInvalidTagsAreReported(t *testing.T) {
	for text, expected := range map[string]string{
		`share:"g" topics: "a"`:            "malformed at `topics: \"a\"`",
		`share:"g", topics:"a"`:            "malformed",
		`share:"g",topics:"a"`:             "malformed",
		`share:g`:                          "malformed",
		`share:'g'`:                        "malformed",
		`share:"g`:                         "malformed",
		`share:"g" autostart`:              "malformed",
		"share:\"g\"\n\ttopics:\"a\"":      "on one line",
		`group:"g" pattern:"a\..*"`:        "double each backslash",
		`share:"g" topics:"a" topics:"b"`:  "given twice",
		`share:"g" retryTopics:"1s"`:       `did you mean "retry-topics"?`,
		`share:"g" colour:"red"`:           "choose from attempts, autostart",
		`share:"g" topics:"${no name:a}" `: "not the name of an environment variable",
	} {
		_, validationErrors := parseDeclaration("Field", text, false)
		if err := errors.Join(validationErrors...); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: actual %v, expected %q", text, err, expected)
		}
	}
}

func lookUpTestVariable(name string) string { return map[string]string{"SET": "${SET}"}[name] }

func TestPlaceholders(t *testing.T) {
	for text, expected := range map[string]string{
		"$a{b}":             "$a{b}",
		"a${SET}b${SET:x}":  "a${SET}b${SET}",
		"${NO:}":            "",
		"${NO:a:b}":         "a:b",
		"${NO:{topic}-x}!":  "{topic}-x!",
		"${NO:${NONE:é}}":   "é",
		"${SET:${MISSING}}": "${SET}",
	} {
		if actual, err := expandPlaceholders(text, lookUpTestVariable); actual != expected || err != nil {
			t.Errorf("%s returned %q, %v, expected %q", text, actual, err, expected)
		}
	}
}

// FuzzTags checks that the parser agrees with package reflect on every tag that it accepts.
func FuzzTags(f *testing.F) {
	for _, seed := range []string{
		`share:"g" topics:"a,b" backoff:"1s,2s"`, `group:"${SET}" pattern:"a\\.\"" dlt:"${NO:{topic}.DLT}"`, `a:"${NO:${NO:x}"`, `a: "b"`, `a:"\x"`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		tags, syntaxErr := parseTags(text)
		seen := map[string]bool{}
		for _, pair := range tags {
			if value, ok := reflect.StructTag(text).Lookup(pair.key); !seen[pair.key] && (!ok || value != pair.value) {
				t.Errorf("%s is %q, and reflect says %q, %t", pair.key, pair.value, value, ok)
			}
			seen[pair.key] = true
			actual, err := expandPlaceholders(pair.value, func(string) string { return "" })
			if !strings.Contains(pair.value, "${") && (actual != pair.value || err != nil) || len(actual) > len(pair.value) {
				t.Errorf("%q became %q, %v", pair.value, actual, err)
			}
		}
		if _, validationErrors := parseDeclaration("Field", text, true); errors.Join(validationErrors...) == nil && (syntaxErr != nil || seen["share"] == seen["group"]) {
			t.Errorf("%q was accepted", text)
		}
	})
}

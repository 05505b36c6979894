package factory

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// expandPlaceholders replaces each ${NAME} and ${NAME:default} in text. An empty
// variable counts as unset. A default may contain placeholders; a variable's value is
// not expanded.
func expandPlaceholders(text string, getenv func(string) string) (string, error) {
	var out strings.Builder
	var validationErrors []error
	for {
		before, rest, found := strings.Cut(text, "${")
		out.WriteString(before)
		if !found {
			return out.String(), errors.Join(validationErrors...)
		}
		end := findClosingBrace(rest)
		if end < 0 {
			return "", errors.Join(append(validationErrors, fmt.Errorf("placeholder %.40q has no closing brace", "${"+rest))...)
		}
		value, err := resolvePlaceholder(rest[:end], getenv)
		out.WriteString(value)
		text, validationErrors = rest[end+1:], append(validationErrors, err)
	}
}

func findClosingBrace(text string) int {
	depth := 0
	for i, c := range text {
		switch {
		case c == '{':
			depth++
		case c == '}' && depth == 0:
			return i
		case c == '}':
			depth--
		}
	}
	return -1
}

func resolvePlaceholder(placeholder string, getenv func(string) string) (string, error) {
	name, fallback, hasDefault := strings.Cut(placeholder, ":")
	switch {
	case !variableName.MatchString(name):
		return "", fmt.Errorf("%.40q is not the name of an environment variable", name)
	case strings.HasPrefix(fallback, "-"):
		return "", fmt.Errorf("write ${%s:default}, without the shell's dash", name)
	case getenv(name) != "":
		return getenv(name), nil
	case !hasDefault:
		return "", fmt.Errorf("environment variable %s is not set: set it, or write ${%[1]s:default}", name)
	}
	return expandPlaceholders(fallback, getenv)
}

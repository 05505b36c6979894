package clientprops

import (
	"maps"
	"slices"
	"strings"

	"github.com/hark-go/hark/internal/spelling"
)

// findSimilarKey returns the key that Hark reads and that key, the key of the
// unused entry e, probably misspells. It returns "" if there is none.
func findSimilarKey(s *propertySet, key string, e entry) string {
	if e.scope == applicationScope || isComment(key) || key == "ssl.crl.location" { // librdkafka's, and no misspelling of ssl.ca.location
		return ""
	}
	written := removeDots(key)
	similarKey, minDistance := "", 3
	for _, candidate := range slices.Sorted(maps.Keys(s.taken)) {
		expected := removeDots(candidate)
		maxDistance := min(2, len(expected)/5) // short keys are close to unrelated ones
		if max(len(written)-len(expected), len(expected)-len(written)) > maxDistance {
			continue
		}
		if distance := spelling.ComputeEditDistance(written, expected); distance <= maxDistance && distance < minDistance {
			similarKey, minDistance = candidate, distance
		}
	}
	isSet := s.isSet(similarKey) || slices.Contains(brokerKeys, similarKey) && slices.ContainsFunc(brokerKeys, s.isSet)
	if e.scope == environmentScope && isSet { // the variable is another program's
		return ""
	}
	return similarKey
}

// isComment reports whether key is from a line that is commented out in another file format's way.
func isComment(key string) bool { return strings.HasPrefix(key, ";") || strings.HasPrefix(key, "//") }

// formatSuggestion returns similarKey, and also its name as a variable if e, which has key, is one.
func formatSuggestion(similarKey, key string, e entry) string {
	if option, ok := strings.CutPrefix(similarKey, jaasOption); ok {
		return jaasKey + " option " + option
	}
	toVariable := func(key string) string { return strings.ToUpper(strings.ReplaceAll(key, ".", "_")) }
	if prefix, ok := strings.CutSuffix(e.name, toVariable(key)); ok && prefix != "" {
		return similarKey + " (" + prefix + toVariable(similarKey) + ")"
	}
	return similarKey
}

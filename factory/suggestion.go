package factory

import (
	"fmt"
	"strings"

	"github.com/hark-go/hark/internal/spelling"
)

// findClosest returns the candidate that word most likely misspells, or "".
func findClosest(word string, candidates []string) (best string) {
	separatorRemover := strings.NewReplacer("-", "", "_", "", ".", "")
	word = separatorRemover.Replace(strings.ToLower(word))
	minDistance := max(len(word)/3, 2) + 1
	for _, candidate := range candidates {
		if d := spelling.ComputeEditDistance(word, separatorRemover.Replace(strings.ToLower(candidate))); d < minDistance {
			best, minDistance = candidate, d
		}
	}
	return best
}

// formatSuggestion returns the closest candidate, or else all, as advice for an
// unknown word.
func formatSuggestion(word string, candidates []string) string {
	if best := findClosest(word, candidates); best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "choose from " + strings.Join(candidates, ", ")
}

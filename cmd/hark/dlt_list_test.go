package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestPreviewEndsAtCharacterBoundary(t *testing.T) {
	t.Parallel()
	for _, character := range []string{"é", "€", "🍮"} {
		for bytesInPreview := range len(character) {
			prefix := strings.Repeat("a", previewBytes-bytesInPreview)
			value := prefix + character
			expected := fmt.Sprintf("%s... (%d bytes)", prefix, len(value))
			if actual := formatPreview([]byte(value), false); actual != expected {
				t.Errorf("preview is %q, expected %q", actual, expected)
			}
		}
	}
}

package dlt

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/hark-go/hark/internal/deadletter"
)

const maxPatternBytes = 160

// Signature identifies the failures that differ only in numbers, IDs and quoted
// text. The replay journal stores its ID, so the computation must not change.
type Signature struct {
	ID      string // 16 hexadecimal digits
	Pattern string // the first line of the message, with "…" for each variable part
}

// ComputeSignature returns the signature of the type, cause and message of failure.
func ComputeSignature(failure deadletter.Failure) Signature {
	pattern := buildPattern(failure.Message)
	sum := sha256.Sum256([]byte(failure.Type + "\x00" + failure.Cause + "\x00" + pattern))
	return Signature{hex.EncodeToString(sum[:8]), pattern}
}

// buildPattern replaces double-quoted text, and each word that has a digit or an "@".
func buildPattern(message string) string {
	text, _, _ := strings.Cut(message, "\n")
	pattern := make([]byte, 0, maxPatternBytes)
	for text != "" && len(pattern) < maxPatternBytes {
		length, isVariable := measureToken(text)
		if isVariable {
			pattern = append(pattern, "…"...)
		} else {
			pattern = append(pattern, text[:min(length, maxPatternBytes)]...)
		}
		text = text[length:]
	}
	return strings.ToValidUTF8(string(pattern), "")
}

// measureToken returns the length in bytes of the quoted text, word or separator that starts text.
func measureToken(text string) (length int, isVariable bool) {
	if text[0] == '"' {
		for i := 1; i < len(text); i++ {
			switch text[i] {
			case '\\':
				i++
			case '"':
				return i + 1, true
			}
		}
		return 1, false
	}
	length = strings.IndexAny(text, " \t\r\":;,=/()[]{}<>")
	if length < 0 {
		length = len(text)
	}
	return max(length, 1), strings.ContainsAny(text[:length], "0123456789@")
}

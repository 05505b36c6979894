package topicname

import (
	"crypto/sha256"
	"encoding/hex"
)

// Sanitize replaces each byte of name that a topic name cannot have with '_', and keeps
// maxBytes. The names of existing topics depend on it.
func Sanitize(name string, maxBytes int) string {
	sanitized := []byte(name[:min(len(name), maxBytes)])
	for i, c := range sanitized {
		if c != '.' && Validate(string(rune(c))) != nil {
			sanitized[i] = '_'
		}
	}
	return string(sanitized)
}

// Hash returns 8 hexadecimal digits that distinguish names with the same result of [Sanitize].
func Hash(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:4])
}

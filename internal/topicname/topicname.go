// Package topicname holds Kafka's rules for topic names.
package topicname

import (
	"errors"
	"fmt"
	"strings"
)

const maxNameBytes = 249

// IsInternal reports whether name is that of a topic in which Hark keeps its own state.
func IsInternal(name string) bool { return strings.HasPrefix(name, "_hark-") }

// Validate returns why Kafka would refuse name for a topic, or nil.
func Validate(name string) error {
	switch {
	case name == "":
		return errors.New("a topic name is empty")
	case name == "." || name == "..":
		return fmt.Errorf("a topic cannot be named %q", name)
	case len(name) > maxNameBytes:
		return fmt.Errorf("topic name %.40q... has %d bytes, and Kafka allows %d", name, len(name), maxNameBytes)
	}
	for _, c := range name {
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '.', c == '_', c == '-':
		default:
			return fmt.Errorf("topic name %q contains %q: use only ASCII letters, digits, '.', '_' and '-'", name, c)
		}
	}
	return nil
}

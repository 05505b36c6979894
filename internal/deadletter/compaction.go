package deadletter

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/google/uuid"
)

// keyHeader is on a record whose key was replaced for a compacted topic. Its
// value is "1 <flags> <key>": the format version, one digit that is the sum of
// the flags below, and the bytes of the original key.
const keyHeader = "hark_original-key"

const (
	nullKeyFlag = 1 << iota
	nullValueFlag
)

// ReplaceKey returns content in a form that compaction never removes: its key is
// a new UUID, and its value is empty rather than null. [RestoreKey] is the inverse.
func ReplaceKey(content DeadLetter) DeadLetter {
	flags := 0
	if content.Key == nil {
		flags |= nullKeyFlag
	}
	if content.Value == nil {
		flags |= nullValueFlag
		content.Value = []byte{}
	}
	header := Header{keyHeader, fmt.Appendf(nil, "1 %d %s", flags, content.Key)}
	return DeadLetter{Key: []byte(uuid.NewString()), Value: content.Value, Headers: append(slices.Clip(content.Headers), header)}
}

// RestoreKey returns content as it was before [ReplaceKey], or unchanged if its
// key was not replaced. It does not modify the slices of content.
func RestoreKey(content DeadLetter) (DeadLetter, error) {
	for index, header := range slices.Backward(content.Headers) {
		if isReservedKey(header.Key) {
			break // an earlier keyHeader is part of the record that failed, itself a dead letter
		}
		if header.Key != keyHeader {
			continue
		}
		rest, hasVersion := bytes.CutPrefix(header.Value, []byte("1 "))
		if !hasVersion || len(rest) < 2 || rest[0] < '0' || rest[0] > '0'+nullKeyFlag+nullValueFlag || rest[1] != ' ' {
			return content, fmt.Errorf("header %s is not in format 1", keyHeader)
		}
		flags := rest[0] - '0'
		content.Key, content.Headers = rest[2:], slices.Concat(content.Headers[:index], content.Headers[index+1:])
		if flags&nullKeyFlag != 0 {
			content.Key = nil
		}
		if flags&nullValueFlag != 0 {
			content.Value = nil
		}
		break
	}
	return content, nil
}

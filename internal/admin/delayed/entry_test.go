package delayed

import (
	"testing"

	"github.com/hark-go/hark/internal/record"
)

func TestCopyPayloadKeepsOnlyKeyPrefix(t *testing.T) {
	entry := new(Entry)
	entry.Record = record.Raw{Key: []byte("abcdef"), Value: []byte("value"), Headers: []record.Header{{Key: "name"}}}
	for keyPrefixBytes, expectedKey := range map[int]string{4: "abcd", 10: "abcdef"} {
		if r := entry.copyPayload(keyPrefixBytes).Record; string(r.Key) != expectedKey || r.Value != nil || r.Headers != nil {
			t.Errorf("with keyPrefixBytes %d the record is %+v", keyPrefixBytes, r)
		}
	}
}

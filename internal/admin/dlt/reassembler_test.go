package dlt

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/deadletter"
)

func TestReassemblerJoinsPartsOnce(t *testing.T) {
	t.Parallel()
	original := deadletter.DeadLetter{
		Value:   []byte(strings.Repeat("v", 5000)),
		Headers: deadletter.BuildHeaders(nil, deadletter.Origin{Topic: "orders"}, deadletter.Failure{}),
	}
	const unsplit = 3 // the index of original, after its parts
	inputs := append(deadletter.Split(original, 2000), original)
	for name, test := range map[string]struct {
		inputIndexes []int
		expected     []string // offset, value length and Incomplete
	}{
		"in order":        {[]int{0, 1, 2}, []string{"2 5000 false"}},
		"duplicate parts": {[]int{2, 2, 0, 1, 0, 1, 2}, []string{"3 5000 false"}},
		"missing part":    {[]int{0, 2}, []string{"1 0 true"}},
		"retried write":   {[]int{0, unsplit}, []string{"1 5000 false", "0 0 false"}},
	} {
		parts := newReassembler()
		var records []*Record
		for offset, index := range test.inputIndexes {
			fetched := &kgo.Record{Offset: int64(offset), Key: inputs[index].Key, Value: inputs[index].Value}
			for _, header := range inputs[index].Headers {
				fetched.Headers = append(fetched.Headers, header)
			}
			if r := parts.addRecord(fetched); r != nil {
				records = append(records, r)
			}
		}
		var actual []string
		for _, r := range append(records, parts.listPartial()...) {
			actual = append(actual, fmt.Sprint(r.Offset, len(r.Content.Value), r.Incomplete))
		}
		if !slices.Equal(actual, test.expected) {
			t.Errorf("%s: actual %q, expected %q", name, actual, test.expected)
		}
	}
}

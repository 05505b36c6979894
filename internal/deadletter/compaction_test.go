package deadletter_test

import (
	"reflect"
	"testing"

	"github.com/hark-go/hark/internal/deadletter"
)

// The header values are a stored format: never change them.
func TestOriginalKeyHeaderGolden(t *testing.T) {
	t.Parallel()
	for headerValue, original := range map[string]deadletter.DeadLetter{
		"1 0 order 7":   {Key: []byte("order 7"), Value: []byte("v")},
		"1 0 \x00\xff":  {Key: []byte{0, 0xff}, Value: []byte{}},
		"1 0 ":          {Key: []byte{}, Value: []byte("v")},
		"1 1 ":          {Value: []byte("v")},
		"1 2 tombstone": {Key: []byte("tombstone")},
		"1 3 ":          {},
	} {
		original.Headers = []deadletter.Header{{Key: "trace", Value: []byte("1")}}
		stored := deadletter.DeadLetter{
			Key: []byte("0b9f6c1e-5d3a-4c7e-8f21-6a4d2e9b7c10"), Value: append([]byte{}, original.Value...),
			Headers: []deadletter.Header{original.Headers[0], {Key: "hark_original-key", Value: []byte(headerValue)}},
		}
		if restored, err := deadletter.RestoreKey(stored); err != nil || !reflect.DeepEqual(restored, original) {
			t.Errorf("RestoreKey with %q returned %#v, %v", headerValue, restored, err)
		}
		written := deadletter.ReplaceKey(original)
		if len(written.Key) != len(stored.Key) || !reflect.DeepEqual(written.Value, stored.Value) || !reflect.DeepEqual(written.Headers, stored.Headers) {
			t.Errorf("ReplaceKey returned %#v, expected the header value %q", written, headerValue)
		}
	}
}

func TestRestoreKeyRefusesOtherFormats(t *testing.T) {
	t.Parallel()
	for _, headerValue := range []string{"", "1", "1 0", "1 4 k", "1 0k", "2 0 k"} {
		if _, err := deadletter.RestoreKey(deadletter.DeadLetter{Headers: []deadletter.Header{{Key: "hark_original-key", Value: []byte(headerValue)}}}); err == nil {
			t.Errorf("header value %q was accepted", headerValue)
		}
	}
}

func TestRestoreKeyIgnoresTheHeaderOfAnEarlierDeadLetter(t *testing.T) {
	t.Parallel()
	failedAgain := deadletter.ReplaceKey(deadletter.DeadLetter{Value: []byte("v")})
	failedAgain.Headers = deadletter.BuildHeaders(failedAgain.Headers, deadletter.Origin{Topic: "orders-dlt"}, deadletter.Failure{})
	for _, stored := range []deadletter.DeadLetter{failedAgain, deadletter.ReplaceKey(failedAgain)} {
		if restored, err := deadletter.RestoreKey(stored); err != nil || !reflect.DeepEqual(restored, failedAgain) {
			t.Errorf("RestoreKey returned %q, %v", restored, err)
		}
	}
}

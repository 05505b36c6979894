// Package demotest runs an example in a test.
package demotest

import (
	"os"
	"strings"
	"testing"

	"go.uber.org/zap/zapcore"

	"github.com/hark-go/hark/examples/demo"
)

// AssertOutput runs an example on the brokers in HARK_TEST_BROKERS, or else on an
// embedded one, and returns what it printed. The output must contain each of expected.
func AssertOutput(t *testing.T, example demo.Example, expected ...string) string {
	t.Helper()
	var out strings.Builder
	locked := zapcore.Lock(zapcore.AddSync(&out)) // handlers print concurrently
	if err := demo.Run(t.Context(), os.Getenv("HARK_TEST_BROKERS"), locked, example); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	for _, text := range expected {
		if !strings.Contains(out.String(), text) {
			t.Errorf("the output lacks %q:\n%s", text, &out)
		}
	}
	return out.String()
}

package redact_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/hark-go/hark/internal/redact"
)

func TestSummaryReplacesCauseExceptInDetail(t *testing.T) {
	t.Parallel()
	first := redact.Errorf(fmt.Errorf("value 1: %w", io.EOF), "invalid value")
	second := redact.Errorf(errors.New("value 2"), "invalid value")
	for _, testCase := range []struct {
		err             error
		summary, detail string
	}{
		{io.EOF, "EOF", "EOF"},
		{first, "invalid value", "value 1: EOF"},
		{fmt.Errorf("t/0@1: %w; retry", first), "t/0@1: invalid value; retry", "t/0@1: value 1: EOF; retry"},
		{errors.Join(first, second), "invalid value\ninvalid value", "value 1: EOF\nvalue 2"},
		{redact.Errorf(fmt.Errorf("key 3: %w", first), "invalid record"), "invalid record", "key 3: value 1: EOF"},
	} {
		if actual := testCase.err.Error(); actual != testCase.summary {
			t.Errorf("text is %q, expected %q", actual, testCase.summary)
		}
		if actual := redact.Detail(testCase.err); actual != testCase.detail {
			t.Errorf("detail is %q, expected %q", actual, testCase.detail)
		}
		if !errors.Is(testCase.err, io.EOF) {
			t.Errorf("%q does not wrap its cause", testCase.err)
		}
	}
	if err := redact.Errorf(nil, "invalid value"); err != nil {
		t.Errorf("a nil cause gave %v", err)
	}
}

package dlt

import (
	"strings"
	"testing"

	"github.com/hark-go/hark/internal/deadletter"
)

func TestSignatureReplacesVariableParts(t *testing.T) {
	for message, expected := range map[string]string{
		"":                                    "",
		"order A-1042: timeout after 3.5s":    "order …: timeout after …",
		`no route for "a \" b" (id=7f3a)`:     "no route for … (id=…)",
		"ann@example.com is unknown\nat main": "… is unknown",
		`unclosed "quote`:                     `unclosed "quote`,
		strings.Repeat("é", 500):              strings.Repeat("é", 80),
	} {
		if actual := ComputeSignature(deadletter.Failure{Message: message}).Pattern; actual != expected {
			t.Errorf("the pattern of %q is %q, expected %q", message, actual, expected)
		}
	}
}

func TestSignatureIDIsStable(t *testing.T) {
	const expected = "0b52851f1aeb5d07" // stored in replay journals
	failure := deadletter.Failure{Type: "*fmt.wrapError", Cause: "*net.OpError", Message: "order 17: timeout"}
	if actual := ComputeSignature(failure).ID; actual != expected {
		t.Errorf("the ID is %s, expected %s", actual, expected)
	}
}

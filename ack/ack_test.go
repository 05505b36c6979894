package ack_test

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
)

func TestMarksPreserveErrorAndNil(t *testing.T) {
	for name, mark := range map[string]func(error) error{
		"Permanent": ack.Permanent, "Outage": ack.Outage,
		"RetryAfter": func(err error) error { return ack.RetryAfter(err, time.Second) },
	} {
		if err := mark(io.EOF); !errors.Is(err, io.EOF) || err.Error() != "EOF" || mark(nil) != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOutermostMarkTakesPrecedence(t *testing.T) {
	err := ack.Outage(fmt.Errorf("calling: %w", ack.Permanent(io.EOF)))
	if _, delayed := ack.RetryDelay(err); !ack.IsOutage(err) || ack.IsPermanent(err) || delayed {
		t.Error("the inner mark shows")
	}
}

func ExamplePermanent() {
	err := fmt.Errorf("order 7: %w", ack.Permanent(errors.New("no such customer")))
	fmt.Println(err, ack.IsPermanent(err))
	// Output: order 7: no such customer true
}

func ExampleRetryAfter() {
	err := ack.RetryAfter(errors.New("429 Too Many Requests"), 30*time.Second)
	fmt.Println(ack.RetryDelay(err))
	// Output: 30s true
}

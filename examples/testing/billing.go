// Package billing is a handler whose tests show package listenertest.
//
//	go test -v ./examples/testing
package billing

import (
	"context"
	"errors"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

// Order is the value of a record, as JSON.
type Order struct{ Cents int }

// Bill accepts an order that has an amount.
func Bill(_ context.Context, r *listener.Record[Order]) error {
	if r.Value.Cents <= 0 {
		return ack.Permanent(errors.New("the order has no amount"))
	}
	return nil
}

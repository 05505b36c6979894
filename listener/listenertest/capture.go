package listenertest

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/hark-go/hark/internal/capture"
)

// embeddedAddresses holds the address of each running [Broker] as a key.
var embeddedAddresses sync.Map

func registerBroker(t testing.TB, address string) {
	embeddedAddresses.Store(address, true)
	t.Cleanup(func() { embeddedAddresses.Delete(address) })
}

// newCapturingContext returns t's context, under which a Sender writes only to a
// [Broker].
func newCapturingContext(t testing.TB) context.Context {
	return capture.WithFilter(t.Context(), func(brokers []string) bool {
		return !slices.ContainsFunc(brokers, func(address string) bool {
			_, embedded := embeddedAddresses.Load(address)
			return embedded
		})
	})
}

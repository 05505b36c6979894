package kafkatest

import (
	"testing"

	"github.com/hark-go/hark/internal/netfault"
)

// Network injects faults between a client and its brokers. Pass its Dial to the client, as in
// kgo.Dialer(n.Dial). It is safe for concurrent use.
type Network struct{ *netfault.Injector }

// NewNetwork returns a Network with no faults, which is closed when the test ends.
func NewNetwork(t testing.TB) *Network {
	n := &Network{netfault.New()}
	t.Cleanup(n.Close)
	return n
}

// CloseConnections closes every connection. See [netfault.Injector.Reset].
func (n *Network) CloseConnections() { n.Reset() }

// BlackHole forwards nothing until Restore. See [netfault.Injector.Stall].
func (n *Network) BlackHole() { n.Stall() }

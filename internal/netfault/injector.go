// Package netfault injects network faults between a Kafka client and its brokers, for tests,
// the chaos test and the benchmarks.
//
//	injector := netfault.New()
//	defer injector.Close()
//	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.Dialer(injector.Dial))
//	injector.Stall()
//	// The client's requests time out.
//	injector.Restore()
//
// A client in another process connects to the address that [Injector.Listen] returns.
package netfault

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/retry"
)

// Injector relays connections and applies its current faults to all of them. It is safe for
// concurrent use.
type Injector struct {
	goroutines sync.WaitGroup // accept loops and relays; Close waits for them

	mu                 sync.Mutex // guards the fields below
	faults             faults
	connections        map[*connection]bool // true once the connection discards its data
	listeners          []net.Listener
	nextLateProduce    *lateProduce // set by DeliverProduceLate until a request takes it
	produceExemptUntil time.Time    // see DeliverProducesLate
	isClosed           bool
}

// faults is the state that Restore clears. The zero value is a healthy network.
type faults struct {
	refusesConnections bool
	discardsData       bool
	delay              time.Duration
	produceDelay       time.Duration
	stallEnded         chan struct{} // nil unless stalled; Restore closes it
}

// lateProduce describes the late delivery of one Produce request.
type lateProduce struct {
	delay     time.Duration
	delivered chan struct{} // nil if no caller waits for the broker's response
}

// New returns an Injector with no faults. The caller must close it.
func New() *Injector { return &Injector{connections: map[*connection]bool{}} }

// Close closes all listeners and connections, and waits for the Injector's goroutines.
func (in *Injector) Close() {
	in.mu.Lock()
	in.isClosed = true
	for _, listener := range in.listeners {
		listener.Close()
	}
	in.mu.Unlock()
	in.Reset()
	in.Restore() // unblocks stalled calls of Dial
	in.goroutines.Wait()
}

// Reset closes every connection and drops the data in flight. New connections are unaffected.
// The ends of a proxied connection receive a TCP reset, and those of a dialed one an EOF.
func (in *Injector) Reset() { in.resetConnections(false) }

// ResetDiscarding is [Injector.Reset] for only the connections that [Injector.Discard] has affected.
func (in *Injector) ResetDiscarding() { in.resetConnections(true) }

func (in *Injector) resetConnections(onlyDiscarding bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for c, isDiscarding := range in.connections {
		if isDiscarding || !onlyDiscarding {
			c.resetEnds()
		}
	}
}

// Refuse closes every connection and refuses new ones until Restore.
func (in *Injector) Refuse() {
	in.updateFaults(func(f *faults) { f.refusesConnections = true })
	in.Reset()
}

// Delay delays each read's data, in each direction, by d until Restore. The delays of one
// direction are sequential, so they also limit its throughput.
func (in *Injector) Delay(d time.Duration) {
	in.updateFaults(func(f *faults) { f.delay = d })
}

// Stall forwards nothing, not even a close, and blocks Dial until Restore. As with TCP, the
// data sent meanwhile then arrives, unless Reset comes first.
func (in *Injector) Stall() {
	in.updateFaults(func(f *faults) {
		if f.stallEnded == nil {
			f.stallEnded = make(chan struct{})
		}
	})
}

// Discard makes each connection that carries data before Restore drop all of its data from
// then on, also after Restore. An idle connection is unaffected.
func (in *Injector) Discard() {
	in.updateFaults(func(f *faults) { f.discardsData = true })
}

// DeliverProduceLate disconnects the client from the connection that carries the next plaintext
// Produce request, and forwards that request after delay. The returned channel is closed once
// the broker has responded. It applies only to connections from Dial, and Restore does not cancel it.
func (in *Injector) DeliverProduceLate(delay time.Duration) <-chan struct{} {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.nextLateProduce = &lateProduce{delay, make(chan struct{})}
	return in.nextLateProduce.delivered
}

// DeliverProducesLate repeats the fault of [Injector.DeliverProduceLate], on any connection,
// until Restore. While one request is delayed, others are exempt, so its retry arrives first.
func (in *Injector) DeliverProducesLate(delay time.Duration) {
	in.updateFaults(func(f *faults) { f.produceDelay = delay })
}

// Restore ends Refuse, Delay, Stall, Discard and DeliverProducesLate.
func (in *Injector) Restore() {
	in.updateFaults(func(f *faults) {
		if f.stallEnded != nil {
			close(f.stallEnded)
		}
		*f = faults{}
	})
}

func (in *Injector) updateFaults(update func(*faults)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	update(&in.faults)
}

// Dial connects to the broker at address through the Injector. The result is an in-memory pipe
// with the addresses of the TCP connection behind it.
func (in *Injector) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	in.mu.Lock()
	current := in.faults
	in.mu.Unlock()
	if !current.waitForTransit(ctx) {
		return nil, ctx.Err()
	}
	broker, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	clientEnd, relayEnd := net.Pipe()
	if !in.startRelays(newConnection(relayEnd, broker, false)) {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: broker.RemoteAddr(), Err: syscall.ECONNREFUSED}
	}
	return addressedPipe{clientEnd, broker}, nil
}

// Listen starts a TCP proxy to brokerAddress on loopback, and returns the proxy's address.
// It must not be called after Close.
func (in *Injector) Listen(brokerAddress string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.listeners = append(in.listeners, listener)
	in.goroutines.Go(func() { in.runAcceptLoop(listener, brokerAddress) })
	return listener.Addr().String(), nil
}

func (in *Injector) runAcceptLoop(listener net.Listener, brokerAddress string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		in.goroutines.Go(func() {
			broker, err := net.Dial("tcp", brokerAddress)
			if err != nil {
				client.Close()
				return
			}
			in.startRelays(newConnection(client, broker, true))
		})
	}
}

// startRelays relays c in both directions. If connections are refused, it resets c and returns false.
func (in *Injector) startRelays(c *connection) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.isClosed || in.faults.refusesConnections {
		c.resetEnds()
		return false
	}
	in.connections[c] = false
	in.goroutines.Go(func() {
		var requests sync.WaitGroup
		requests.Go(func() { in.relayData(c, c.client, c.broker) })
		in.relayData(c, c.broker, c.client)
		requests.Wait()
		c.closeEnds()
		in.mu.Lock()
		defer in.mu.Unlock()
		delete(in.connections, c)
	})
	return true
}

// relayData copies one direction of c, and then its end of stream, as the faults allow.
func (in *Injector) relayData(c *connection, from, to net.Conn) {
	buffer := make([]byte, c.readBufferSize())
	for {
		size, readErr := from.Read(buffer)
		current := in.sampleFaults(c)
		if !current.waitForTransit(c.ctx) {
			return
		}
		if readErr != nil {
			if !current.discardsData {
				c.forwardEOF(to)
			}
			return
		}
		if current.discardsData {
			continue
		}
		if from == c.client && isProduceRequest(buffer[:size]) {
			if late := in.takeLateProduce(c); late != nil {
				c.deliverLate(buffer[:size], late)
				continue
			}
		}
		c.forwardData(to, buffer[:size])
	}
}

// sampleFaults returns the faults for the data that c has just read, and makes discarding permanent for c.
func (in *Injector) sampleFaults(c *connection) faults {
	in.mu.Lock()
	defer in.mu.Unlock()
	current := in.faults
	current.discardsData = current.discardsData || in.connections[c]
	in.connections[c] = current.discardsData
	return current
}

// takeLateProduce returns the fault for a Produce request that c has just read, or nil.
func (in *Injector) takeLateProduce(c *connection) *lateProduce {
	in.mu.Lock()
	defer in.mu.Unlock()
	if late := in.nextLateProduce; late != nil && !c.isProxied {
		in.nextLateProduce = nil
		return late
	}
	delay := in.faults.produceDelay
	if delay == 0 || time.Now().Before(in.produceExemptUntil) {
		return nil
	}
	in.produceExemptUntil = time.Now().Add(delay)
	return &lateProduce{delay: delay}
}

// isProduceRequest reports whether data is exactly one plaintext Produce request.
func isProduceRequest(data []byte) bool {
	return len(data) >= 6 && int(binary.BigEndian.Uint32(data)) == len(data)-4 && int16(binary.BigEndian.Uint16(data[4:])) == kmsg.Produce.Int16()
}

// waitForTransit waits for the end of the stall and then for the delay. It returns false if ctx has ended.
func (f faults) waitForTransit(ctx context.Context) bool {
	if f.stallEnded != nil {
		select {
		case <-f.stallEnded:
		case <-ctx.Done():
		}
	}
	return retry.Sleep(ctx, f.delay)
}

package kafkago

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/retry"
)

// maxResponseBytes is franz-go's limit too.
const maxResponseBytes = 100 << 20

// rawRequest is a request that kafka-go routes and carries but does not encode.
// kafka-go's own messages are unusable: its Fetch drops batches that compaction has
// emptied and has no topic IDs, and its Heartbeat misreads the error code.
type rawRequest struct {
	ctx    context.Context
	pool   *connectionPool
	broker int32 // or engine.AnyBroker
	req    kmsg.Request

	// endRoundTrip makes kafka.Transport.RoundTrip return before RawExchange does.
	endRoundTrip context.CancelCauseFunc
}

// throttledResponse is the cause with which a rawRequest ends its round trip early.
type throttledResponse struct{ kmsg.Response }

func (throttledResponse) Error() string { return "the response has a throttle time" }

// rawResponse is the response to a rawRequest, as a protocol.Message.
type rawResponse struct{ kmsg.Response }

func (a rawResponse) ApiKey() protocol.ApiKey { return protocol.ApiKey(a.Key()) }
func (e rawRequest) ApiKey() protocol.ApiKey  { return protocol.ApiKey(e.req.Key()) }

// Required implements protocol.RawExchanger.
func (rawRequest) Required(map[protocol.ApiKey]int16) bool { return true }

// RawExchange implements protocol.RawExchanger. After an error kafka-go drops
// the connection.
//
// A broker reads nothing from a connection during a throttle time, and kafka-go
// gives any idle connection to the next request, which may be a heartbeat. So
// the caller gets a throttled response at once, and kafka-go gets the connection
// back when the time has passed.
func (e rawRequest) RawExchange(rw io.ReadWriter) (protocol.Message, error) {
	conn := rw.(net.Conn)
	stop := context.AfterFunc(e.ctx, func() { _ = conn.SetDeadline(time.Now()) })
	resp, err := e.sendAtNegotiatedVersion(conn)
	if !stop() {
		return nil, e.ctx.Err()
	}
	if err != nil {
		e.pool.versions.Delete(conn.RemoteAddr().String()) // the broker may restart with another version
		return nil, err
	}
	if throttleTime := e.pool.Observe(e.broker, resp); throttleTime > 0 {
		e.endRoundTrip(throttledResponse{resp})
		retry.Sleep(e.pool.lifetimeCtx, throttleTime)
	}
	return rawResponse{resp}, nil
}

// sendAtNegotiatedVersion sends the request at the highest version that the broker supports.
func (e rawRequest) sendAtNegotiatedVersion(conn net.Conn) (kmsg.Response, error) {
	address := conn.RemoteAddr().String()
	versions, ok := e.pool.versions.Load(address)
	if !ok {
		var err error
		if versions, err = e.pool.fetchVersions(conn); err != nil {
			return nil, err
		}
		e.pool.versions.Store(address, versions)
	}
	return e.pool.sendAtHighestVersion(conn, versions.(*kmsg.ApiVersionsResponse), e.req)
}

func (pool *connectionPool) fetchVersions(conn net.Conn) (*kmsg.ApiVersionsResponse, error) {
	resp, err := pool.writeAndRead(conn, kmsg.NewPtrApiVersionsRequest())
	versions, _ := resp.(*kmsg.ApiVersionsResponse)
	return versions, err
}

func (pool *connectionPool) sendAtHighestVersion(conn net.Conn, versions *kmsg.ApiVersionsResponse, req kmsg.Request) (kmsg.Response, error) {
	for _, api := range versions.ApiKeys {
		if version := min(api.MaxVersion, req.MaxVersion()); api.ApiKey == req.Key() && version >= api.MinVersion {
			req.SetVersion(version)
			return pool.writeAndRead(conn, req)
		}
	}
	return nil, fmt.Errorf("%s: %w", kmsg.NameForKey(req.Key()), kerr.UnsupportedVersion)
}

func (pool *connectionPool) writeAndRead(conn net.Conn, req kmsg.Request) (kmsg.Response, error) {
	const correlationID = -1 // a connection carries one request at a time; kafka-go counts from 1
	frame := pool.formatter.AppendRequest(nil, req, correlationID)
	if frame == nil {
		return nil, errors.New("a name in the request exceeds the string length limit of the Kafka protocol")
	}
	if _, err := conn.Write(frame); err != nil {
		return nil, err
	}
	var header [8]byte
	if _, err := io.ReadFull(conn, header[:]); err != nil {
		return nil, err
	}
	size, id := binary.BigEndian.Uint32(header[:]), int32(binary.BigEndian.Uint32(header[4:]))
	if id != correlationID || size < 4 || size > maxResponseBytes {
		return nil, fmt.Errorf("unexpected response of %d bytes with correlation ID %d", size, id)
	}
	body := kbin.Reader{Src: make([]byte, size-4)}
	if _, err := io.ReadFull(conn, body.Src); err != nil {
		return nil, err
	}
	resp := req.ResponseKind()
	if resp.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	return resp, resp.ReadFrom(body.Src)
}

// Broker implements protocol.BrokerMessage.
func (e rawRequest) Broker(cluster protocol.Cluster) (protocol.Broker, error) {
	if _, admin := e.req.(kmsg.AdminRequest); admin && e.broker == engine.AnyBroker {
		return protocol.Broker{ID: cluster.Controller}, nil
	}
	return protocol.Broker{ID: e.broker}, nil
}

package kafka

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	sizePrefixBytes = 4

	// responseHeadBytes covers the size, the correlation ID, an empty set of tags and a throttle time.
	responseHeadBytes = sizePrefixBytes + 4 + 1 + 4
)

// requestFrame is what a [pooledConn] needs to know of an encoded request.
type requestFrame struct {
	key           kmsg.Key
	correlationID int32
	response      kmsg.Response // empty, and of the request's version; nil for an unknown key

	// isDedicated says that the request needs a socket that is never given to another
	// client: closing it would end a share session, or it is always in use, or responses
	// cannot be matched to requests.
	isDedicated bool
}

func parseRequestFrame(frame []byte) requestFrame {
	r := kbin.Reader{Src: frame}
	size, key, version := r.Int32(), r.Int16(), r.Int16()
	request := requestFrame{key: kmsg.Key(key), correlationID: r.Int32(), response: kmsg.ResponseForKey(key)}
	if !r.Ok() || int(size) != len(frame)-sizePrefixBytes || request.response == nil {
		request.isDedicated = true
		return request
	}
	request.response.SetVersion(version)
	switch request.key {
	case kmsg.ShareFetch, kmsg.ShareAcknowledge, kmsg.Produce:
		request.isDedicated = true
	case kmsg.SASLHandshake:
		request.isDedicated = version == 0 // tokens with no header follow
	case kmsg.Fetch:
		r.NullableString() // the client ID
		if request.response.IsFlexible() {
			kmsg.SkipTags(&r)
		}
		if version < 15 {
			r.Int32() // the replica ID
		}
		maxWaitMillis := r.Int32()
		request.isDedicated = maxWaitMillis > 0
	}
	return request
}

// responseFrame follows one response as it is read. It keeps responseHeadBytes of
// it, or all of a SaslAuthenticate response.
type responseFrame struct {
	head      []byte
	readCount int64
}

// parseFrameSize returns the length of the frame with its prefix, or that of the prefix until it is read.
func (f *responseFrame) parseFrameSize() int64 {
	if len(f.head) < sizePrefixBytes {
		return sizePrefixBytes
	}
	return sizePrefixBytes + int64(binary.BigEndian.Uint32(f.head))
}

func (f *responseFrame) isComplete() bool { return f.readCount == f.parseFrameSize() }

// consumeBytes takes the prefix, or the rest of the response to request, from data. It returns the remaining bytes.
func (f *responseFrame) consumeBytes(data []byte, request requestFrame) []byte {
	count := int(min(int64(len(data)), f.parseFrameSize()-f.readCount))
	keptCount := count
	if request.key != kmsg.SASLAuthenticate {
		keptCount = min(count, responseHeadBytes-len(f.head))
	}
	f.head = append(f.head, data[:keptCount]...)
	f.readCount += int64(count)
	return data[count:]
}

// parseBody returns what is kept of the body, or nil if the header is not that of a response to request.
func (f *responseFrame) parseBody(request requestFrame) []byte {
	r := kbin.Reader{Src: f.head[sizePrefixBytes:]}
	if r.Int32() != request.correlationID || request.response.IsFlexible() && r.Uvarint() != 0 {
		return nil
	}
	return r.Src
}

// isUnthrottled reports whether the response starts with a throttle time of zero, as most
// do. Those of ApiVersions and SASL do not, so a connection keeps its socket while it authenticates.
func (f *responseFrame) isUnthrottled(request requestFrame) bool {
	const markerMillis = 0x7f7f7f7f
	resp, ok := request.response.(kmsg.SetThrottleResponse)
	if !ok || !bytes.HasPrefix(f.parseBody(request), make([]byte, 4)) {
		return false
	}
	resp.SetThrottle(markerMillis)
	return bytes.HasPrefix(request.response.AppendTo(nil), kbin.AppendInt32(nil, markerMillis))
}

// parseSessionEnd returns the time after two thirds of the session lifetime in a
// SaslAuthenticate response, or the zero time if the session has no limit.
func (f *responseFrame) parseSessionEnd(request requestFrame) time.Time {
	resp := request.response.(*kmsg.SASLAuthenticateResponse)
	if resp.ReadFrom(f.parseBody(request)) != nil {
		return time.Now()
	}
	if resp.SessionLifetimeMillis <= 0 {
		return time.Time{}
	}
	lifetime := time.Duration(min(resp.SessionLifetimeMillis, (365*24*time.Hour).Milliseconds())) * time.Millisecond
	return time.Now().Add(lifetime * 2 / 3)
}

package kafkatest

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
)

// TopicIDMask is a proxy that reports the IDs of some topics as zero. Give its
// Dial to a plaintext client. It is safe for concurrent use.
type TopicIDMask struct {
	cluster *connection
	ids     atomic.Pointer[[][16]byte]
}

// MaskTopicIDs returns a mask that hides the current IDs of topics.
func (a topicAdmin) MaskTopicIDs(topics ...string) *TopicIDMask {
	a.t.Helper()
	mask := &TopicIDMask{cluster: a.connection}
	mask.SetTopics(topics...)
	return mask
}

// SetTopics hides the current IDs of topics, and no others.
func (m *TopicIDMask) SetTopics(topics ...string) {
	c := m.cluster
	c.t.Helper()
	var ids [][16]byte
	for _, topic := range topics {
		described, err := c.describeTopic(c.Client, topic)
		c.requireNoError(err, "describe topic "+topic)
		ids = append(ids, described.TopicID)
	}
	m.ids.Store(&ids)
}

// Dial connects to a broker through the mask.
func (m *TopicIDMask) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &topicIDConn{Conn: conn, mask: m}, nil
}

type topicIDConn struct {
	net.Conn
	mask   *TopicIDMask
	unread bytes.Buffer // of the last response
}

func (c *topicIDConn) Read(p []byte) (int, error) {
	if c.unread.Len() == 0 {
		var size uint32
		if err := binary.Read(c.Conn, binary.BigEndian, &size); err != nil {
			return 0, err
		}
		response := make([]byte, size)
		if _, err := io.ReadFull(c.Conn, response); err != nil {
			return 0, err
		}
		for _, id := range *c.mask.ids.Load() {
			response = bytes.ReplaceAll(response, id[:], make([]byte, len(id)))
		}
		c.unread.Write(append(binary.BigEndian.AppendUint32(nil, size), response...))
	}
	return c.unread.Read(p)
}

// Package protobuf reads and writes plain Protocol Buffers.
//
//	c, err := factory.NewShare(cluster).Container(cfg,
//		listener.Func[*pb.Order](post), listener.Decode(protobuf.Decode[*pb.Order]))
//
// Package registry has the same for messages in Schema Registry's framing.
package protobuf

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/hark-go/hark/listener"
)

// Decode is the [listener.Decoder] for a generated message type, such as *pb.Order.
func Decode[T proto.Message](_ context.Context, _ *listener.Raw, data []byte) (T, error) {
	var zero T
	m := zero.ProtoReflect().New().Interface()
	return m.(T), proto.UnmarshalOptions{Merge: true}.Unmarshal(data, m) // m needs no reset
}

// Encode is the [listener.Encoder] for a generated message type. A message with
// no field set gives an empty value, not a tombstone.
func Encode[T proto.Message](_ context.Context, _ *listener.Message, v T) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend([]byte{}, v)
}

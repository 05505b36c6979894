package factory

import (
	"errors"

	"github.com/hark-go/hark/internal/capture"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/kafka/replies"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// NewRequester builds a client that sends requests to the topic of to, and waits for their
// replies. It connects when it is first used, and the caller must Close it. The error
// wraps [listener.ErrConfig].
//
//	quotes, err := factory.NewRequester[Parcel, Quote](cluster, listener.Output[Parcel]{Topic: "quote-requests"})
//	defer quotes.Close()
//	quote, err := quotes.Call(ctx, parcel)
func NewRequester[Request, Response any](cluster Config, to listener.Output[Request], opts ...listener.RequesterOption) (*listener.Requester[Request, Response], error) {
	connection, clusterErr := cluster.buildOutputOptions(to.Topic)
	log := cluster.resolveLogger()
	requester, err := listener.NewRequester[Request, Response](producer.NewPublisher(log, connection...), func(spec source.ReplySpec) source.ReplyReader {
		return capture.WrapReader(replies.NewReader(log, connection, spec), cluster.Brokers)
	}, to, opts...)
	if err := errors.Join(clusterErr, err); err != nil {
		return nil, err
	}
	return requester, nil
}

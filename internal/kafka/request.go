package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// AnyBroker is the broker ID of a request that any broker can serve.
const AnyBroker = -1

// ErrPartitionOmitted is the error of a requested partition that a response does not list.
var ErrPartitionOmitted = errors.New("the response has no entry for the partition")

// IsolationLevel is the isolation level of a Fetch or ListOffsets request.
type IsolationLevel = int8

// The log ends at the high watermark under ReadUncommitted, and at the last
// stable offset under ReadCommitted.
const (
	ReadUncommitted IsolationLevel = 0
	ReadCommitted   IsolationLevel = 1
)

// Router sends a request to the broker with an ID, or to [AnyBroker]. The
// Request method of an engine's connection converts to it.
type Router func(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error)

// NewRouter returns a router on cl. A request to a specific broker is not retried.
func NewRouter(cl *kgo.Client) Router {
	return func(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error) {
		if broker == AnyBroker {
			return cl.Request(ctx, req)
		}
		return cl.Broker(int(broker)).Request(ctx, req)
	}
}

// Request implements [kmsg.Requestor] by sending req to [AnyBroker].
func (r Router) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	return r(ctx, AnyBroker, req)
}

// Broker returns a requestor that sends every request to the broker with id.
func (r Router) Broker(id int32) kmsg.Requestor {
	return Router(func(ctx context.Context, _ int32, req kmsg.Request) (kmsg.Response, error) { return r(ctx, id, req) })
}

// WithTimeout returns a router that applies timeout to each request.
func (r Router) WithTimeout(timeout time.Duration) Router {
	return func(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return r(ctx, broker, req)
	}
}

// CapVersion returns req with maxVersion as its highest version. A kgo.Client does
// not shard or route the result by its type, so send it to a specific broker
// unless any broker can serve it.
func CapVersion(req kmsg.Request, maxVersion int16) kmsg.Request {
	return cappedRequest{req, maxVersion}
}

type cappedRequest struct {
	kmsg.Request
	maxVersion int16
}

func (c cappedRequest) MaxVersion() int16 { return c.maxVersion }

// ResponseError returns the error for a response's error code, with the first
// 300 characters of the broker's message. It returns nil for code 0.
func ResponseError(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err == nil || message == nil || *message == "" {
		return err
	}
	return fmt.Errorf("%w (%.300q)", err, *message)
}

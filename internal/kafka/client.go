// Package kafka is the base of Hark's Kafka protocol code: franz-go clients, the
// connectivity check at startup, error classification, throttle tracking, and the
// requests that several packages send.
//
// A request function takes a [kmsg.Requestor] or a [Router], so it works over a
// kgo client and over either engine's connection:
//
//	router := kafka.Router(conn.Request) // or kafka.NewRouter(client)
//	metadata, err := kafka.FetchTopics(ctx, router, "orders")
//	offsets := router.ListOffsets(ctx, metadata.Leaders(), kafka.ReadCommitted, timestamps)
package kafka

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/record"
)

// maxBatchBytes is the default limit on the decompressed size of one batch.
const maxBatchBytes = 256 << 20

// Decompressor returns the codecs of cl, which enforce its limit on decompressed
// batch size. They remain usable after cl is closed.
func Decompressor(cl *kgo.Client) kgo.Decompressor {
	return cl.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
}

// InspectOptions calls read with a temporary client that has options and cannot connect.
func InspectOptions(options []kgo.Opt, read func(*kgo.Client)) error {
	canceledCtx, cancel := context.WithCancel(context.Background())
	cancel()
	cl, err := NewClient(nil, append(slices.Clone(options), kgo.WithContext(canceledCtx))...)
	if err != nil {
		return err
	}
	defer cl.Close()
	read(cl)
	return nil
}

// NewClient returns a client whose warnings go to log, which may be nil. Its ID is
// "hark-<uuid>" unless opts set one. The error wraps [record.ErrConfig].
func NewClient(log *zap.Logger, opts ...kgo.Opt) (*kgo.Client, error) {
	defaults := []kgo.Opt{kgo.ClientID("hark-" + uuid.NewString()), kgo.DisableClientMetrics(), kgo.MaxDecompressBatchBytes(maxBatchBytes)}
	if log != nil {
		defaults = append(defaults, kgo.WithLogger(newLogger(log)))
	}
	cl, err := kgo.NewClient(slices.Concat(defaults, opts)...)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", record.ErrConfig, err)
	}
	return cl, nil
}

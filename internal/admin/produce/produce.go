// Package produce writes lines of input to a topic as records, in order.
//
//	producer, err := produce.Connect(ctx, produce.Config{Topic: "orders", Format: produce.FormatLines, Partition: -1}, opts...)
//	defer producer.Close()
//	writtenCount, err := producer.WriteFrom(ctx, os.Stdin)
package produce

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/kafka/scan"
)

const (
	// maxLineBytes keeps a record within a broker's default request size limit of 100 MiB.
	maxLineBytes  = 96 << 20
	maxBatchBytes = maxLineBytes + 1<<20
)

// Config describes how lines become records.
type Config struct {
	Topic     string
	Format    Format
	Partition int32              // -1 selects the partition by key
	Headers   []kgo.RecordHeader // appended to every record's headers

	// Key is the key of every record. With a KeySeparator, the key is instead the
	// text of the line before it. FormatJSON ignores both.
	Key          []byte
	KeySeparator string

	// KeepTimestamps takes each record's timestamp from its line. It needs FormatJSON.
	KeepTimestamps bool
}

// Producer writes to one topic. It is for one goroutine.
type Producer struct {
	client *kgo.Client
	parser recordParser
}

// Connect connects with opts, and checks config against the topic, which must
// exist. The caller must close the result.
func Connect(ctx context.Context, config Config, opts ...kgo.Opt) (*Producer, error) {
	opts = slices.Concat(opts, producer.OrderedWriterOptions(), []kgo.Opt{kgo.ProducerBatchMaxBytes(maxBatchBytes)}) // the broker enforces the topic's limit
	if config.Partition >= 0 {
		opts = append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	client, err := admin.Connect(ctx, opts...)
	if err != nil {
		return nil, err
	}
	parser := recordParser{config: config}
	err = checkPartition(ctx, client, config.Topic, config.Partition)
	if err == nil && config.KeepTimestamps {
		parser.timestamps, err = fetchTimestampPolicy(ctx, client, config.Topic)
	}
	if err != nil {
		client.Close()
		return nil, err
	}
	return &Producer{client, parser}, nil
}

func checkPartition(ctx context.Context, client *kgo.Client, topic string, partition int32) error {
	metadata, err := scan.FetchTopicMetadata(ctx, client, topic)
	if partitionCount := len(metadata.Partitions); err == nil && int(partition) >= partitionCount {
		return fmt.Errorf("topic %q has no partition %d: it has 0 to %d", topic, partition, partitionCount-1)
	}
	return err
}

// Close closes the client.
func (p *Producer) Close() { p.client.Close() }

// WriteFrom writes a record for each line of input, and returns how many the broker
// has acknowledged. It stops at the first line that fails, and its error names that line.
func (p *Producer) WriteFrom(ctx context.Context, input io.Reader) (writtenCount int, err error) {
	buffer := &recordBuffer{writer: producer.NewOrderedWriter(p.client)}
	flushBuffer := func() error { return buffer.flush(ctx) }
	lines := newLineScanner(&interruptibleReader{ctx: ctx, input: input, beforeRead: flushBuffer}, p.parser.config.Format)
	lineNumber := 1
	for ; lines.Scan(); lineNumber++ {
		record, err := p.parser.parseLine(append([]byte{}, lines.Bytes()...))
		if err != nil {
			err = errors.Join(flushBuffer(), fmt.Errorf("line %d: %w", lineNumber, err))
		} else if record != nil {
			err = buffer.addRecord(ctx, lineNumber, record)
		}
		if err != nil {
			return buffer.writtenCount, err
		}
	}
	err = lines.Err()
	if errors.Is(err, bufio.ErrTooLong) {
		err = fmt.Errorf("line %d is longer than %d MiB, the limit for one record", lineNumber, maxLineBytes>>20)
	}
	err = errors.Join(flushBuffer(), err)
	return buffer.writtenCount, err
}

// interruptibleReader stops waiting for input when ctx ends. It calls beforeRead
// before each read, so that a line from a terminal or a pipe is written at once.
type interruptibleReader struct {
	ctx        context.Context
	input      io.Reader
	beforeRead func() error
}

func (r *interruptibleReader) Read(p []byte) (int, error) {
	if err := r.beforeRead(); err != nil {
		return 0, err
	}
	var byteCount int
	var err error
	done := make(chan struct{})
	go func() { // a read of a terminal cannot be cancelled, so this goroutine may outlive ctx
		defer close(done)
		byteCount, err = r.input.Read(p)
	}()
	select {
	case <-done:
		return byteCount, err
	case <-r.ctx.Done():
		return 0, r.ctx.Err()
	}
}

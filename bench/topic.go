package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"log"
	"math/rand/v2"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// defaultBacklogMiB limits the disk space of a backlog.
const defaultBacklogMiB = 2048

// topic holds a backlog, or without a name describes the records that a peer generates. Its cluster owns it, and one run at a time uses it.
type topic struct {
	name        string
	spec        topicSpec
	recordCount int64
	endOffsets  []int64
	deadLetters int64
	liveClient  *kgo.Client
	recordBytes float64 // the mean size of a key and its value

	// By the index from topicSpec.selectOrder.
	encodedOrders                [][]byte
	orderDigests, invoiceDigests []digest
}

// prepareTopic returns a topic with enough records for w. It reuses the current one if possible.
func (c *cluster) prepareTopic(ctx context.Context, w workload, window time.Duration) (*topic, error) {
	s := w.TopicSpec.withDefaults()
	n := min(w.backlogSize(w.peakRate(), window), c.maxBacklogBytes/int64(s.ValueBytes))
	if w.isGenerated() {
		n = cmp.Or(w.Records, n)
		t := &topic{spec: s, recordCount: n, endOffsets: []int64{n}}
		return t, t.generateOrders()
	}
	if t := c.currentTopic; t != nil && t.spec == s && t.recordCount >= n && w.Fail != permanentFailure {
		return t, nil
	}
	c.deleteTopic()
	t := &topic{name: newUniqueName(), spec: s, recordCount: n, endOffsets: make([]int64, s.Partitions)}
	var err error
	if t.liveClient, err = t.newProducer(c.seeds, kgo.ProducerLinger(0)); err != nil {
		return nil, err
	}
	c.currentTopic = t
	names := []string{t.name}
	if w.Fail == permanentFailure {
		names = append(names, t.name+"-dlt")
	}
	if err := errors.Join(t.generateOrders(), c.createTopics(ctx, s.Partitions, names...)); err != nil {
		return nil, err
	}
	log.Printf("%s: producing %d records", w.Name, n)
	err = t.produceBacklog(ctx, c.seeds)
	syscall.Sync() // keeps the page cache's writeback out of the measured windows
	return t, err
}

func (t *topic) generateOrders() error {
	for i := range t.spec.Orders {
		o := generateOrder(i, t.spec.Large)
		encoded, err := t.spec.Format.encodeOrder(o)
		if err != nil {
			return err
		}
		t.encodedOrders = append(t.encodedOrders, encoded)
		t.orderDigests = append(t.orderDigests, digestOrder(o))
		v := buildInvoice(o, 0)
		t.invoiceDigests = append(t.invoiceDigests, digestInvoice(&v))
		if t.name == "" { // the records are invoices
			encoded, err := json.Marshal(v)
			if err != nil {
				return err
			}
			t.recordBytes += float64(len(encoded)) / float64(t.spec.Orders)
		}
	}
	return nil
}

func (c *cluster) deleteTopic() {
	if t := c.currentTopic; t != nil {
		t.liveClient.Close()
		ctx, cancel := context.WithTimeout(context.Background(), stallTimeout)
		defer cancel()
		if _, err := c.admin.DeleteTopics(ctx, t.name, t.name+"-dlt"); err != nil {
			log.Printf("deleting %s: %v", t.name, err)
		}
		c.currentTopic = nil
	}
}

func (t *topic) newProducer(seeds []string, opts ...kgo.Opt) (*kgo.Client, error) {
	codec := map[string]kgo.CompressionCodec{
		"": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[t.spec.Codec]
	return kgo.NewClient(append(opts, kgo.SeedBrokers(seeds...), kgo.DefaultProduceTopic(t.name),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(50*ms), kgo.ProducerBatchCompression(codec),
		kgo.ProducerBatchMaxBytes(int32(max(t.spec.BatchBytes, t.spec.ValueBytes+1024))))...)
}

// produceBacklog writes the backlog: orders, or else seeded words, which compress about as text does.
func (t *topic) produceBacklog(ctx context.Context, seeds []string) error {
	s := t.spec
	cl, err := t.newProducer(seeds, kgo.ProducerLinger(time.Second), kgo.MaxBufferedRecords(max(64, 32<<20/s.ValueBytes)))
	if err != nil {
		return err
	}
	defer cl.Close()
	random := rand.New(rand.NewPCG(1, 2))
	zipf := rand.NewZipf(random, 1.1, 1, uint64(max(s.Keys, 1)-1))
	var text []byte
	for len(text) < 4<<20 {
		text = append(strconv.AppendUint(text, random.Uint64N(500)*0x9e3779b97, 36), ' ')
	}
	keys := s.generateKeys()
	failure := kgo.AbortingFirstErrPromise(cl)
	for i := int64(0); i < t.recordCount && ctx.Err() == nil; i++ {
		at := random.IntN(len(text) - s.ValueBytes)
		r := &kgo.Record{Value: text[at : at+s.ValueBytes], Partition: int32(i % int64(s.Partitions))}
		if s.Format != "" {
			offset := t.endOffsets[r.Partition]
			r.Key, r.Value = keys[s.selectKey(r.Partition, offset)], t.encodedOrders[s.selectOrder(r.Partition, offset)]
		} else if s.Keys > 0 {
			k := random.IntN(s.Keys)
			if s.Skewed {
				k = int(zipf.Uint64())
			}
			r.Key, r.Partition = keys[k], int32(k%s.Partitions)
		}
		if s.FirstPartitionOnly {
			r.Partition = 0
		}
		t.endOffsets[r.Partition]++
		t.recordBytes += float64(len(r.Key)+len(r.Value)) / float64(t.recordCount)
		cl.Produce(ctx, r, failure.Promise())
	}
	return errors.Join(cl.Flush(ctx), failure.Err())
}

// produceLive writes n records, one per period, to the partitions round-robin. Each value starts
// with its send time.
func (t *topic) produceLive(ctx context.Context, n int64, period time.Duration) error {
	failure, start := kgo.AbortingFirstErrPromise(t.liveClient), time.Now()
	for i := int64(0); i < n && ctx.Err() == nil; i++ {
		time.Sleep(time.Until(start.Add(time.Duration(i) * period)))
		r := &kgo.Record{Value: make([]byte, t.spec.ValueBytes), Partition: int32(i % int64(len(t.endOffsets)))}
		binary.BigEndian.PutUint64(r.Value, uint64(time.Now().UnixNano()))
		t.endOffsets[r.Partition]++
		t.liveClient.Produce(ctx, r, failure.Promise())
	}
	return failure.Err()
}

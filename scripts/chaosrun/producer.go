//go:build unix

package main

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/scripts/chaosrun/check"
)

const (
	produceInterval  = 50 * time.Millisecond
	maxDelay         = 8 * time.Second
	valueSize        = 32
	keysPerPartition = 32 // in each partition
)

// producer records what it sends and what the brokers confirm. mu guards the fields after it.
type producer struct {
	retriedRecordDivisor int         // see profile; set before the first load
	isThrottled          atomic.Bool // at most 10 records per produceInterval, so that groups can catch up
	omitsNewFeatures     atomic.Bool // workers of the first release are running

	mu             sync.Mutex
	streams        []check.Stream
	records        []check.Record
	activeStreams  []int32  // indexes in streams
	lastNonPoison  []uint32 // by stream: the ID of the last non-poison record
	failedCount    int
	confirmedCount int
}

func (p *producer) countConfirmed() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.confirmedCount
}

// addStreams adds an active stream for each partition of topic in [from, to).
func (p *producer) addStreams(topic string, id [16]byte, from, to int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for partition := from; partition < to; partition++ {
		p.lastNonPoison = append(p.lastNonPoison, 0)
		p.activeStreams = append(p.activeStreams, int32(len(p.streams)))
		p.streams = append(p.streams, check.Stream{Topic: topic, TopicID: id, Partition: int32(partition)})
	}
}

// topicLoad is the load on one topic, from its creation to its deletion.
type topicLoad struct {
	topic           string
	id              [16]byte
	partitionCount  int
	refreshMetadata func()
	sendRecord      func(recordBehavior) (id uint32)
	stop            func() // returns when the brokers have responded for every record
}

// startLoad creates topic and sends rate records per second. If total is positive, it sends that
// many immediately instead.
func (p *producer) startLoad(ctx context.Context, c *cluster, topic string, partitions, rate, total int, seed uint64) (*topicLoad, error) {
	id, err := c.createTopic(ctx, topic, partitions, nil)
	if err != nil {
		return nil, err
	}
	client, err := c.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MaxBufferedRecords(max(rate*5, 100)),
		kgo.UnknownTopicRetries(-1), kgo.ProducerLinger(10*time.Millisecond))
	if err != nil {
		return nil, err
	}
	p.addStreams(topic, id, 0, partitions)
	sendCtx, cancel := context.WithCancel(ctx)
	var sender sync.WaitGroup
	random := rand.New(rand.NewPCG(seed, uint64(len(topic))))
	var sending sync.Mutex // guards random, and keeps the offsets in the order of the IDs
	send := func(n int) {
		sending.Lock()
		defer sending.Unlock()
		for _, r := range p.buildRecords(random, topic, n, func() recordBehavior { return p.chooseBehavior(random, rate, total == 0) }) {
			client.Produce(ctx, r, p.recordResult)
		}
	}
	sendRecord := func(t recordBehavior) uint32 {
		sending.Lock()
		defer sending.Unlock()
		r := p.buildRecords(random, topic, 1, func() recordBehavior { return t })[0]
		id, _, _ := decodePayload(r.Value)
		client.Produce(ctx, r, p.recordResult)
		return id
	}
	for remaining := total; remaining > 0; remaining -= rate {
		send(min(remaining, rate))
	}
	sender.Go(func() {
		ticks := time.NewTicker(produceInterval)
		defer ticks.Stop()
		for ; total == 0 && sendCtx.Err() == nil; <-ticks.C {
			n := rate / int(time.Second/produceInterval)
			if p.isThrottled.Load() {
				n = min(n, 10)
			}
			send(max(n, 1))
		}
	})
	return &topicLoad{topic, id, partitions, client.ForceMetadataRefresh, sendRecord, sync.OnceFunc(func() {
		cancel()
		sender.Wait()
		flushCtx, cancel := context.WithTimeout(ctx, adminTimeout)
		defer cancel()
		_ = client.Flush(flushCtx) // unsent records count as failed
		client.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.activeStreams = slices.DeleteFunc(p.activeStreams, func(s int32) bool { return p.streams[s].Topic == topic })
	})}, nil
}

func (p *producer) buildRecords(random *rand.Rand, topic string, n int, nextBehavior func() recordBehavior) []*kgo.Record {
	p.mu.Lock()
	defer p.mu.Unlock()
	streams := slices.DeleteFunc(slices.Clone(p.activeStreams), func(s int32) bool { return p.streams[s].Topic != topic })
	batch, now := make([]*kgo.Record, n), check.Now()
	for i := range batch {
		stream, key, t := streams[random.IntN(len(streams))], uint8(random.IntN(keysPerPartition)), nextBehavior()
		sent := check.Record{Stream: stream, Key: key, Poison: t.isPoison(), IsScheduled: t == scheduled, Sent: now}
		if t == snoozing || t == scheduled {
			sent.Due = now.Add(time.Duration(random.Int64N(int64(maxDelay))))
		}
		value := make([]byte, valueSize)
		binary.BigEndian.PutUint64(value[payloadHeaderSize:], uint64(sent.Due))
		batch[i] = &kgo.Record{Topic: topic, Partition: p.streams[stream].Partition, Key: []byte{key}, Value: encodePayload(value, uint32(len(p.records)), t)}
		if t == scheduled {
			batch[i].Headers = []kgo.RecordHeader{{Key: "hark_not-before", Value: time.Unix(0, int64(sent.Due)).AppendFormat(nil, time.RFC3339Nano)}}
		}
		if !t.isPoison() {
			p.lastNonPoison[stream] = uint32(len(p.records))
		}
		p.records = append(p.records, sent)
	}
	return batch
}

// chooseBehavior makes up to three records per second poison, at any rate. With
// usesDelayQueue, about twenty are delayed, and one in two seconds is long.
func (p *producer) chooseBehavior(random *rand.Rand, rate int, usesDelayQueue bool) recordBehavior {
	switch n := random.IntN(2 * max(rate, 200)); {
	case n < 4:
		return invalid
	case n < 12 && random.IntN(p.retriedRecordDivisor) > 0:
	case n < 5:
		return panicking
	case n < 6:
		return failing
	case n < 12:
		return flaky
	case n < 60:
		return slow
	case !usesDelayQueue || p.omitsNewFeatures.Load():
	case n < 61:
		return long
	case n < 80:
		return snoozing
	case n < 100:
		return scheduled
	}
	return healthy
}

func (p *producer) recordResult(r *kgo.Record, err error) {
	id, _, _ := decodePayload(r.Value)
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		p.failedCount++
		return
	}
	p.records[id].Offset, p.records[id].Confirmed = r.Offset, check.Now()
	p.confirmedCount++
}

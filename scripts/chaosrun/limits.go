//go:build unix

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	mebibyte       = 1 << 20
	batchLimit     = 256 * mebibyte // the maximum decompressed size of a batch
	memoryLimit    = 4 * batchLimit // for one worker's whole process
	backlogRecords = 40_000         // of 1 KiB each: more than a listener buffers
)

const backlogName = "backlog"

// limitInput is one partition of extreme input, with a small record before and after it.
type limitInput struct {
	name             string
	batchCount       int
	recordCount      int // in each batch
	size             int // of each record
	behavior         recordBehavior
	isIncompressible bool
	exceedsLimit     bool
}

var limitInputs = []limitInput{
	{name: "large-record", batchCount: 1, recordCount: 1, size: 20 * mebibyte, isIncompressible: true},
	{name: "large-poison", batchCount: 1, recordCount: 1, size: 20 * mebibyte, isIncompressible: true, behavior: invalid},
	{name: "compressed-poison", batchCount: 1, recordCount: 1, size: 120 * mebibyte, behavior: invalid},
	{name: "oversized-record", batchCount: 1, recordCount: 1, size: batchLimit + mebibyte, exceedsLimit: true},
	{name: "oversized-batch", batchCount: 1, recordCount: 900, size: mebibyte, exceedsLimit: true},
	{name: "many-compressed-batches", batchCount: 150, recordCount: 1, size: 8 * mebibyte},
}

// limitChecker runs one worker at a time on prefilled topics.
type limitChecker struct {
	options
	*cluster
}

func checkLimits(ctx context.Context, o options, c *cluster) (failure error) {
	b := limitChecker{o, c}
	for _, input := range limitInputs {
		if !o.inputPattern.MatchString(input.name) {
			continue
		}
		topic, records, err := b.produceInput(ctx, input)
		if err != nil {
			return errors.Join(failure, err)
		}
		for _, k := range o.listenerTypes {
			if err := b.checkInput(ctx, k, input, topic, records); err != nil {
				o.logf("%-8s %-24s FAILED: %v", k.name, input.name, err)
				failure = errors.Join(failure, fmt.Errorf("%s, %s: %w", k.name, input.name, err))
			}
		}
	}
	if o.inputPattern.MatchString(backlogName) {
		failure = errors.Join(failure, b.checkBacklog(ctx))
	}
	return failure
}

// produceInput writes a topic in which each record's ID is its offset.
func (b limitChecker) produceInput(ctx context.Context, input limitInput) (topic string, records int, err error) {
	topic = b.name + "-" + input.name
	if _, err := b.createTopic(ctx, topic, 1, map[string]*string{"max.message.bytes": new(strconv.Itoa(21 * mebibyte))}); err != nil {
		return "", 0, err
	}
	client, err := b.newClient(kgo.DefaultProduceTopic(topic), kgo.ManualFlushing(), kgo.ProducerBatchCompression(kgo.ZstdCompression()),
		kgo.ProducerBatchMaxBytes(1000*mebibyte), kgo.BrokerMaxWriteBytes(1024*mebibyte), kgo.BrokerMaxReadBytes(1024*mebibyte),
		kgo.UnknownTopicRetries(-1), kgo.ProduceRequestTimeout(adminTimeout))
	if err != nil {
		return "", 0, err
	}
	defer client.Close()
	small := limitInput{recordCount: 1, size: valueSize}
	for _, batch := range slices.Concat([]limitInput{small}, slices.Repeat([]limitInput{input}, input.batchCount), []limitInput{small}) {
		results := kgo.AbortingFirstErrPromise(client)
		for range batch.recordCount {
			value := make([]byte, batch.size)
			if batch.isIncompressible {
				rand.Read(value)
			}
			client.Produce(ctx, &kgo.Record{Value: encodePayload(value, uint32(records), batch.behavior)}, results.Promise())
			records++
		}
		if err := errors.Join(client.Flush(ctx), results.Err()); err != nil {
			return "", 0, fmt.Errorf("writing %s: %w", topic, err)
		}
	}
	return topic, records, nil
}

func (b limitChecker) startWorker(k *listenerType, topic string) (*process, error) {
	routes := map[string]string{}
	for _, broker := range b.adminAddresses {
		routes[broker] = broker
	}
	return startProcess(b.dir, workerConfig{
		Profile: shortProfile, ListenerType: k.name, Group: topic + "-" + k.name, Topics: []string{topic}, Routes: routes, Blocked: true,
	})
}

// checkInput verifies that every record is handled or dead-lettered. For input that exceeds a
// limit, a consumer group may instead stop at its offset and report a problem with that offset.
func (b limitChecker) checkInput(ctx context.Context, k *listenerType, input limitInput, topic string, records int) (err error) {
	p, err := b.startWorker(k, topic)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.terminate(ctx, syscall.SIGTERM)) }()
	start := time.Now()
	p.sendCommand(commandProceed)
	for finished, lastProgress := 0, start; sleepContext(ctx, 500*time.Millisecond); {
		v, err := p.requestUsage()
		if err != nil {
			return err
		}
		if v.Peak > memoryLimit {
			return fmt.Errorf("peak memory is %d MiB, above the limit of %d MiB", v.Peak/mebibyte, memoryLimit/mebibyte)
		}
		done, deadLetterCount, err := b.findFinishedOffsets(ctx, p, topic+"-"+k.name, topic, records)
		if err != nil {
			return err
		}
		first := slices.Index(done, false)
		isBlockedAtOffset := input.exceedsLimit && !k.guarantees.IsShare && first == 1 && !slices.Contains(done[first:], true) && strings.Contains(v.LastProblem, "offset 1")
		switch {
		case first < 0 && !input.exceedsLimit && input.behavior == healthy && deadLetterCount > 0:
			return fmt.Errorf("%d records within the limits were dead-lettered", deadLetterCount)
		case first < 0 && input.exceedsLimit && deadLetterCount == 0:
			return errors.New("input that exceeds the limit was handled")
		case first < 0, isBlockedAtOffset:
			b.logf("%-8s %-24s %d dead-lettered in %v, %d MiB at most %s", k.name, input.name, deadLetterCount,
				time.Since(start).Round(100*time.Millisecond), v.Peak/mebibyte, v.LastProblem)
			return nil
		case first > finished:
			finished, lastProgress = first, time.Now()
		case time.Since(lastProgress) > shortProfile.recoveryTimeout():
			p.sendCommand(commandDump)
			return fmt.Errorf("offset %d is neither finished nor reported in a problem; the last problem is %q", first, v.LastProblem)
		}
	}
	return ctx.Err()
}

// findFinishedOffsets returns which offsets were handled or dead-lettered, and the count of the
// latter.
func (b limitChecker) findFinishedOffsets(ctx context.Context, p *process, group, topic string, records int) (done []bool, deadLetterCount int, err error) {
	done = make([]bool, records)
	for _, h := range p.journal.readCalls() {
		done[h.Offset] = done[h.Offset] || h.Succeeded && h.Intact
	}
	deadLetters, err := b.readTopic(ctx, topic+deadLetterSuffix)
	for _, l := range deadLetters {
		first, last := parseOffsetRange(l)
		for offset := first; offset <= last && isFromGroup(group, l); offset++ {
			if !done[offset] {
				done[offset] = true
				deadLetterCount++
			}
		}
	}
	return done, deadLetterCount, err
}

// checkBacklog compares the heap size with blocked handlers at two backlog sizes.
func (b limitChecker) checkBacklog(ctx context.Context) (failure error) {
	heaps := map[*listenerType][]int{}
	for _, n := range []int{backlogRecords, 10 * backlogRecords} {
		topic, _, err := b.produceInput(ctx, limitInput{name: backlogName + "-" + strconv.Itoa(n), batchCount: n / 500, recordCount: 500, size: 1 << 10, isIncompressible: true})
		if err != nil {
			return err
		}
		for _, k := range b.listenerTypes {
			heap, err := b.measureBlockedHeap(ctx, k, topic)
			if err != nil {
				return fmt.Errorf("%s, backlog: %w", k.name, err)
			}
			heaps[k] = append(heaps[k], heap)
		}
	}
	for _, k := range b.listenerTypes {
		small, large := heaps[k][0], heaps[k][1]
		b.logf("%-8s blocked: %d KiB of heap before %d records, %d KiB before ten times as many", k.name, small>>10, backlogRecords, large>>10)
		if large > small+small/4+mebibyte {
			failure = errors.Join(failure, fmt.Errorf("%s: the heap grows with the backlog", k.name))
		}
	}
	return failure
}

// measureBlockedHeap waits until a handler is blocked and the heap has stopped growing.
func (b limitChecker) measureBlockedHeap(ctx context.Context, k *listenerType, topic string) (heap int, err error) {
	p, err := b.startWorker(k, topic)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, p.terminate(ctx, syscall.SIGKILL)) }()
	waitCtx, cancel := context.WithTimeout(ctx, 2*shortProfile.recoveryTimeout())
	defer cancel()
	for sleepContext(waitCtx, time.Second) {
		v, err := p.requestUsage()
		if err != nil || v.HandlerCalled && v.Heap < heap+mebibyte/4 {
			return v.Heap, err
		}
		if v.HandlerCalled {
			heap = v.Heap
		}
	}
	return 0, fmt.Errorf("the heap size did not stabilize; it is %d KiB", heap>>10)
}

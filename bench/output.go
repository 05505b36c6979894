package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const outputPartitions = 6

// replyTopic is where the replies to the requests in j.Output go.
func (j job) replyTopic() string { return j.Output + "-replies" }

// createOutputTopics deletes the topics of finished runs, and creates those of j.
func (c *cluster) createOutputTopics(ctx context.Context, j job) error {
	c.deleteOutputTopics()
	switch {
	case j.Task == taskCall:
		return c.createTopics(ctx, outputPartitions, j.Output, j.replyTopic())
	case j.Output != "":
		return c.createTopics(ctx, outputPartitions, j.Output)
	}
	return nil
}

// deleteOutputTopics deletes the topics named after finishedGroups, which include Hark's delay queue.
func (c *cluster) deleteOutputTopics() {
	ctx, cancel := context.WithTimeout(context.Background(), stallTimeout)
	defer cancel()
	for _, group := range c.finishedGroups {
		names, err := c.listTopics(ctx, group)
		if len(names) > 0 {
			_, err = c.admin.DeleteTopics(ctx, names...)
		}
		if err != nil {
			log.Printf("deleting the topics of group %s: %v", group, err)
		}
	}
	c.finishedGroups = nil
}

// listTopics returns the names that contain substring.
func (c *cluster) listTopics(ctx context.Context, substring string) ([]string, error) {
	topics, err := c.admin.ListTopics(ctx)
	return slices.DeleteFunc(topics.Names(), func(name string) bool { return !strings.Contains(name, substring) }), err
}

// fetchEndOffsets returns the end offset of each partition of topic.
func (c *cluster) fetchEndOffsets(ctx context.Context, topic string) ([]int64, error) {
	var listed kadm.ListedOffsets
	err := retryUntilSuccess(ctx, func() (err error) {
		listed, err = c.admin.ListEndOffsets(ctx, topic)
		return errors.Join(err, listed.Error())
	})
	if err != nil {
		return nil, err
	}
	ends := make([]int64, len(listed[topic]))
	listed.Each(func(o kadm.ListedOffset) { ends[o.Partition] = o.Offset })
	return ends, nil
}

// countRecords returns the sum of the end offsets of topic.
func (c *cluster) countRecords(ctx context.Context, topic string) (total int64, err error) {
	ends, err := c.fetchEndOffsets(ctx, topic)
	for _, end := range ends {
		total += end
	}
	return total, err
}

// outputSample is the number of records in a job's output topic at one time.
type outputSample struct {
	count int64
	at    time.Time
}

// sampleOutput returns the zero value unless the job writes invoices.
func (r *activeRun) sampleOutput(ctx context.Context) (outputSample, error) {
	if !r.job.writesInvoices() {
		return outputSample{}, nil
	}
	count, err := r.cluster.countRecords(ctx, r.job.Output)
	return outputSample{count, time.Now()}, err
}

// outputChecker verifies the records of a job's output topic, in the order of each partition. One goroutine owns it.
type outputChecker struct {
	job         job
	topic       *topic
	keys        [][]byte
	nextOffsets []int64 // by key: the lowest input offset that keeps the key's order
	seen        *handler
}

func newOutputChecker(j job, t *topic) *outputChecker {
	return &outputChecker{job: j, topic: t, keys: t.spec.generateKeys(), nextOffsets: make([]int64, t.spec.Keys), seen: newHandler(j)}
}

func (c *outputChecker) checkRecord(key, value []byte) error {
	j, spec := &c.job, c.topic.spec
	v, err := spec.Format.decodeInvoice(value)
	if err != nil {
		return fmt.Errorf("an output cannot be decoded: %w", err)
	}
	partition, offset := decodePosition(v.Sequence)
	newError := func(problem string) error {
		return fmt.Errorf("the output for partition %d, offset %d %s", partition, offset, problem)
	}
	if partition < 0 || int(partition) >= len(j.From) || offset < j.From[partition] || offset >= j.To[partition] {
		return newError("has no input")
	}
	keyIndex := spec.selectKey(partition, offset)
	switch {
	case digestInvoice(&v) != c.topic.invoiceDigests[spec.selectOrder(partition, offset)]:
		return newError("has the wrong value")
	case !bytes.Equal(key, c.keys[keyIndex]):
		return newError("has the wrong key")
	case !c.seen.markHandled(partition, offset):
		if j.Transactional {
			return newError("is a duplicate")
		}
	case j.Kind != shareGroup && offset < c.nextOffsets[keyIndex]:
		return newError("follows a later one of its key")
	default:
		c.nextOffsets[keyIndex] = offset + 1
	}
	return nil
}

// checkComplete returns an error unless every input has an output.
func (c *outputChecker) checkComplete() error {
	if missing := c.job.recordCount() - c.seen.countHandled(); missing > 0 {
		return fmt.Errorf("%d records have no output", missing)
	}
	return nil
}

// verifyOutput reads the committed records of j.Output, and returns the number of duplicates.
func verifyOutput(ctx context.Context, c *cluster, t *topic, j job) (duplicates int64, err error) {
	ends, err := c.fetchEndOffsets(ctx, j.Output)
	if err != nil {
		return 0, err
	}
	cl, err := kgo.NewClient(kgo.SeedBrokers(c.seeds...), kgo.ConsumeTopics(j.Output), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	if err != nil {
		return 0, err
	}
	defer cl.Close()
	checker := newOutputChecker(j, t)
	for slices.Max(ends) > 0 { // a partition's element becomes 0 when it has been read
		pollCtx, cancel := context.WithTimeout(ctx, stallTimeout)
		fetches := cl.PollFetches(pollCtx)
		cancel()
		if err := fetches.Err(); err != nil {
			return 0, fmt.Errorf("reading %s: %w", j.Output, err)
		}
		for r := range fetches.RecordsAll() {
			if r.Offset+1 >= ends[r.Partition] {
				ends[r.Partition] = 0
			}
			if r.Attrs.IsControl() {
				continue
			}
			if err := checker.checkRecord(r.Key, r.Value); err != nil {
				return 0, err
			}
		}
	}
	return checker.seen.repeats.Load(), checker.checkComplete()
}

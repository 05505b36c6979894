package main

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	gojson "github.com/goccy/go-json"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

var sendTasks = []task{taskSendAsync, taskSend}

var _ = addPeers(
	peer{name: "hark", kind: producerOnly, tasks: sendTasks, run: runHarkSender},
	peer{name: "franz-go", kind: producerOnly, tasks: sendTasks, run: runFranzSender},
	peer{name: "hark", kind: consumerGroup, tasks: []task{taskCall}, run: runHarkRequester},
)

// sendInvoices calls send with each invoice of j, until ctx ends. It times the calls of taskSend.
func sendInvoices(ctx context.Context, j job, h *handler, send func(invoice) error) error {
	generateInvoice := j.TopicSpec.newInvoiceGenerator()
	for offset := j.From[0]; offset < j.To[0] && ctx.Err() == nil; offset++ {
		var start time.Time
		if j.Task == taskSend {
			start = time.Now()
		}
		v := generateInvoice(offset)
		if err := send(v); err != nil {
			return err
		}
		if j.Task == taskSend {
			h.addLatency(time.Since(start))
		}
		h.markHandled(0, offset)
	}
	return nil
}

func runHarkSender(ctx context.Context, j job, h *handler) error {
	keys := j.TopicSpec.generateKeys()
	sender, err := factory.NewSender(newHarkConfig(j), listener.Output[invoice]{
		Topic: j.Output,
		Key: func(_ context.Context, _ *listener.Message, v invoice) ([]byte, error) {
			return keys[j.TopicSpec.selectKey(0, v.Sequence)], nil
		},
	})
	if err != nil {
		return err
	}
	defer sender.Close()
	err = sendInvoices(ctx, j, h, func(v invoice) error {
		if j.Task == taskSend {
			return sender.Send(context.Background(), v)
		}
		sender.SendAsync(context.Background(), v) // Flush returns its error
		return nil
	})
	if err != nil {
		return err
	}
	return sender.Flush(context.Background())
}

// runFranzSender uses franz-go's defaults, but does not linger where it waits for each record.
func runFranzSender(ctx context.Context, j job, h *handler) error {
	opts := []kgo.Opt{kgo.SeedBrokers(j.Seeds...)}
	if j.Task == taskSend {
		opts = append(opts, kgo.ProducerLinger(0))
	}
	cl, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	defer cl.Close()
	keys := j.TopicSpec.generateKeys()
	completeWrite := func(_ *kgo.Record, err error) { h.reportError(err) }
	err = sendInvoices(ctx, j, h, func(v invoice) error {
		value, err := gojson.MarshalOf(v)
		if err != nil {
			return err
		}
		r := &kgo.Record{Topic: j.Output, Key: keys[j.TopicSpec.selectKey(0, v.Sequence)], Value: value}
		if j.Task == taskSend {
			return cl.ProduceSync(context.Background(), r).FirstErr()
		}
		cl.Produce(context.Background(), r, completeWrite)
		return nil
	})
	if err != nil {
		return err
	}
	return cl.Flush(context.Background())
}

// runHarkRequester runs j.Handlers callers and their responder.
func runHarkRequester(ctx context.Context, j job, h *handler) error {
	orders := make([]salesOrder, len(j.Requests))
	for i, request := range j.Requests {
		if err := json.Unmarshal(request, &orders[i]); err != nil {
			return err
		}
	}
	requester, err := factory.NewRequester[salesOrder, invoice](newHarkConfig(j), listener.Output[salesOrder]{Topic: j.Output}, listener.ReplyTopic(j.replyTopic()))
	if err != nil {
		return err
	}
	defer requester.Close()
	responder, err := factory.NewConsumer(newHarkConfig(j)).Container(newConsumerConfig(j), listener.Reply[salesOrder, invoice]{
		AllowedTopics: []string{j.replyTopic()},
		Handle: func(_ context.Context, r *listener.Record[salesOrder]) (invoice, error) {
			return buildInvoice(&r.Value, r.Value.Sequence), nil
		},
	})
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return responder.Run(ctx) })
	var nextOffset atomic.Int64
	nextOffset.Store(j.From[0])
	for range j.Handlers {
		group.Go(func() error {
			for offset := nextOffset.Add(1) - 1; offset < j.To[0]; offset = nextOffset.Add(1) - 1 {
				request, start := orders[j.TopicSpec.selectOrder(0, offset)], time.Now()
				request.Sequence = offset
				response, err := requester.Call(ctx, request)
				if err != nil {
					return err
				}
				h.addLatency(time.Since(start))
				h.addDigest(0, response.Sequence, digestInvoice(&response))
			}
			return nil
		})
	}
	return group.Wait()
}

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// Job is the value of every record.
type Job struct {
	Number   int    `json:"number"`
	Customer string `json:"customer"`
	Cents    int    `json:"cents"`
}

const (
	stuckOrderNumber = 40
	imageBacklog     = 3000
)

func addListeners(ctx context.Context, cluster factory.Config, registry *factory.Registry) error {
	consumers, shares := factory.NewConsumer(cluster), factory.NewShare(cluster)
	orders := []string{"orders"}
	ledger, ledgerErr := consumers.Container(consumer.Config{Group: "ledger", Topics: orders}, listener.Func[Job](bookOrder), listener.StallAfter(10*time.Second))
	payments, paymentsErr := shares.Container(share.Config{Group: "payments", Topics: orders}, listener.Func[Job](chargeCard))
	search, searchErr := consumers.Container(consumer.Config{Group: "search-index", Topics: orders}, listener.Func[Job](indexOrder))
	thumbnails, thumbnailsErr := shares.Container(share.Config{Group: "thumbnails", Topics: []string{"images"}}, listener.Func[Job](resizeImage), listener.Concurrency(4))
	mailer, mailerErr := shares.Container(share.Config{Group: "mailer", Topics: []string{"reminders"}}, listener.Func[Job](sendReminder))
	if err := errors.Join(ledgerErr, paymentsErr, searchErr, thumbnailsErr, mailerErr); err != nil {
		return err
	}
	return registry.Add(ctx, ledger, payments, search, thumbnails, mailer)
}

// bookOrder retries one order indefinitely, which blocks its partition until an operator skips it.
func bookOrder(_ context.Context, r *listener.Record[Job]) error {
	if r.Value.Number == stuckOrderNumber {
		return ack.Outage(fmt.Errorf("the account of %s is locked", r.Value.Customer))
	}
	return nil
}

// chargeCard dead-letters a few orders, with three kinds of error.
func chargeCard(_ context.Context, r *listener.Record[Job]) error {
	switch number := r.Value.Number; {
	case number%61 == 7:
		return ack.Permanent(fmt.Errorf("charging order %d: card declined: insufficient funds", number))
	case number%173 == 11:
		return ack.Permanent(fmt.Errorf("charging order %d: unknown currency %q", number, "XTS"))
	case number%401 == 23:
		panic("the order has no billing address")
	}
	return nil
}

func indexOrder(context.Context, *listener.Record[Job]) error { return nil }

// resizeImage is a little faster than images arrive, so its backlog shrinks.
func resizeImage(context.Context, *listener.Record[Job]) error {
	time.Sleep(120 * time.Millisecond)
	return nil
}

func sendReminder(_ context.Context, r *listener.Record[Job]) error {
	if r.Value.Number%3 == 0 {
		return ack.Snooze(20 * time.Minute)
	}
	return nil
}

// sendTraffic sends records until ctx ends.
func sendTraffic(ctx context.Context, cluster factory.Config) error {
	senders := map[string]*listener.Sender[Job]{}
	for _, topic := range []string{"orders", "images", "reminders"} {
		sender, err := factory.NewSender(cluster, listener.Output[Job]{Topic: topic, Key: listener.KeyOf(func(j Job) string { return j.Customer }, nil)})
		if err != nil {
			return err
		}
		defer sender.Close()
		senders[topic] = sender
	}
	counts := map[string]int{}
	sendJobs := func(topic string, count int, opts ...listener.SendOption) (err error) {
		for i := 0; i < count && err == nil; i++ {
			counts[topic]++
			number := counts[topic]
			err = senders[topic].Send(ctx, Job{number, fmt.Sprintf("customer-%d", number*7%90), 500 + number*137%9000}, opts...)
		}
		return err
	}

	err := errors.Join(sendJobs("orders", 300), sendJobs("reminders", 12), sendJobs("images", imageBacklog))
	ticker := time.NewTicker(time.Second / 2)
	defer ticker.Stop()
	for tick := 0; err == nil; tick++ {
		<-ticker.C
		orderCount := 12 + int(8*math.Sin(float64(tick)/25))
		err = errors.Join(sendJobs("orders", orderCount), sendJobs("images", 10))
		if err == nil && tick%8 == 0 {
			err = sendJobs("reminders", 1, listener.NotBefore(time.Now().Add(time.Duration(1+tick%45)*time.Minute)))
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

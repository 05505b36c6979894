package factory_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

const (
	crashWorkerVariable = "HARK_TEST_CRASH_WORKER"
	crashExitCode       = 3
)

// crashWorker is the configuration of a subprocess, which exits when it handles the value "crash".
type crashWorker struct {
	Brokers      []string
	Group, Topic string
	IsShare      bool
	Order        listener.Order
}

// TestCrashWorker is the subprocess. It prints each value that it handles, and
// stops once it has written a dead letter and has been idle for a second.
func TestCrashWorker(t *testing.T) {
	var worker crashWorker
	if json.Unmarshal([]byte(os.Getenv(crashWorkerVariable)), &worker) != nil {
		t.Skip("it runs only as a subprocess")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*kafkatest.WaitTimeout)
	defer cancel()
	handler := newTextHandler(func(r *textRecord) error {
		if r.Value == "crash" {
			os.Exit(crashExitCode)
		}
		_, err := fmt.Println(r.Value)
		return err
	})
	hasDeadLetter := false
	options := listener.Options(listener.IdleAfter(time.Second), listener.OnEvent(func(e listener.Event) {
		hasDeadLetter = hasDeadLetter || e.Kind == listener.DeadLettered
		if hasDeadLetter && e.Kind == listener.Idle {
			cancel()
		}
	}))
	cluster, topics := factory.Config{Brokers: worker.Brokers, Logger: zap.NewNop()}, []string{worker.Topic}
	// A static member rejoins without waiting for the session of the crashed one.
	c, err := factory.NewConsumer(cluster).Container(consumer.Config{Group: worker.Group, Topics: topics, Order: worker.Order, InstanceID: "worker"}, handler, options)
	if worker.IsShare {
		c, err = factory.NewShare(cluster).Container(share.Config{Group: worker.Group, Topics: topics}, handler, options)
	}
	if err == nil {
		err = c.Run(ctx)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestCrashingRecordAloneIsDeadLettered(t *testing.T) {
	t.Parallel()
	for name, worker := range map[string]crashWorker{
		"share": {IsShare: true}, "by partition": {Order: listener.ByPartition}, "by key": {Order: listener.ByKey}, "unordered": {Order: listener.Unordered},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newFixture(t, name)
			if worker.IsShare && s.Fake != nil {
				t.Skip("it waits for three leases to expire, so it runs only on Apache Kafka")
			}
			if worker.IsShare {
				s.RequireVersion("4.2") // before it, a closed connection spends no delivery
			}
			good := formatValues("v", 400)
			s.sendValues(slices.Insert(slices.Clone(good), 300, "crash")...)
			worker.Brokers, worker.Group, worker.Topic = s.Brokers, s.group, s.topic
			encoded, _ := json.Marshal(worker) // its fields are plain
			var output bytes.Buffer
			for crashCount := 0; ; crashCount++ {
				command := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestCrashWorker$")
				command.Env, command.Stdout = append(os.Environ(), crashWorkerVariable+"="+string(encoded)), &output
				err := command.Run()
				if err == nil {
					break
				}
				if exitErr, ok := errors.AsType[*exec.ExitError](err); !ok || exitErr.ExitCode() != crashExitCode || crashCount == 8 {
					t.Fatalf("the worker ended with %v after %d crashes", err, crashCount)
				}
			}
			deadLetters := s.Read(s.topic+"-dlt", 1)
			assertSameItems(t, kafkatest.Values(deadLetters), "crash")
			assertSameItems(t, []string{findHeader(deadLetters[0], "kafka_dlt-exception-fqcn")}, "hark.Crashed")
			handled := strings.Fields(output.String())
			assertSameItems(t, slices.DeleteFunc(good, func(value string) bool { return slices.Contains(handled, value) }))
		})
	}
}

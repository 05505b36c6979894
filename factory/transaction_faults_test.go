//go:build unix

package factory_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

const transactionWorkerVariable = "HARK_TEST_TRANSACTION_WORKER"

// transactionWorker is the configuration of a subprocess that copies Input to Output. It stops
// itself with SIGSTOP before its first request with StopKey after a handler has run.
type transactionWorker struct {
	Brokers              []string
	Group, Input, Output string
	StopKey              kmsg.Key
	IsSnoozing           bool // it stops only once a record has come back from the delay queue
	IsCrashing           bool // it exits at the value "crash"
}

// TestTransactionWorker is the subprocess. It prints a line when it stops itself, and
// when it has been assigned partitions after that.
func TestTransactionWorker(t *testing.T) {
	var worker transactionWorker
	if json.Unmarshal([]byte(os.Getenv(transactionWorkerVariable)), &worker) != nil {
		t.Skip("it runs only as a subprocess")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*kafkatest.WaitTimeout)
	defer cancel()
	var hasOutput, hasStopped atomic.Bool
	var calls recorder[string]
	cluster := factory.Config{Brokers: worker.Brokers, Logger: zap.NewNop(), Options: []kgo.Opt{newFaultDialer(func(key kmsg.Key) requestFault {
		if key == worker.StopKey && hasOutput.Load() && !hasStopped.Swap(true) {
			fmt.Println("stopped")
			_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
			time.Sleep(100 * time.Millisecond) // the signal is asynchronous
		}
		return noFault
	})}}
	c, err := factory.NewConsumer(cluster).Container(consumer.Config{
		Group: worker.Group, Topics: []string{worker.Input}, Order: consumer.ByKey, Transactional: true, SessionTimeout: 6 * time.Second,
		OnAssigned: func(context.Context, []listener.TopicPartition) {
			if hasStopped.Load() {
				fmt.Println("assigned")
			}
		},
	}, listener.Reply[string, string]{To: listener.Output[string]{Topic: worker.Output}, Handle: func(_ context.Context, r *textRecord) (string, error) {
		if worker.IsSnoozing && calls.add(r.Value) == 1 {
			return "", ack.Snooze(time.Second)
		}
		if worker.IsCrashing && r.Value == "crash" {
			os.Exit(crashExitCode)
		}
		hasOutput.Store(!worker.IsCrashing)
		return r.Value, nil
	}}, listener.OnEvent(func(e listener.Event) {
		if e.Kind == listener.DeadLettered {
			cancel()
		}
	}))
	if err == nil {
		err = c.Run(ctx)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func (f *transactionFixture) buildCommand(worker transactionWorker) *exec.Cmd {
	worker.Brokers, worker.Group, worker.Input, worker.Output = f.Brokers, f.config.Group, f.input, f.output
	encoded, _ := json.Marshal(worker) // its fields are plain
	command := exec.CommandContext(f.t.Context(), os.Args[0], "-test.run=^TestTransactionWorker$")
	command.Env = append(os.Environ(), transactionWorkerVariable+"="+string(encoded))
	return command
}

// startWorker returns the subprocess once it has stopped itself, and its later lines.
func (f *transactionFixture) startWorker(worker transactionWorker) (*os.Process, <-chan string) {
	command := f.buildCommand(worker)
	stdout, err := command.StdoutPipe()
	if err = errors.Join(err, command.Start()); err != nil {
		f.t.Fatal(err)
	}
	lines := make(chan string, 1000)
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(stdout); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	f.t.Cleanup(func() { _ = command.Wait() }) // the end of the test kills it
	if line := kafkatest.ReceiveValue(f.t, "the worker has stopped", lines); line != "stopped" {
		f.t.Fatalf("the worker printed %q", line)
	}
	return command.Process, lines
}

// These wait for timeouts of the broker, so they run only on Apache Kafka.
func TestKilledWorkerLeavesNoDuplicate(t *testing.T) {
	t.Parallel()
	for name, isSnoozing := range map[string]bool{"source": false, "delay queue": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newTransactionFixture(t, kafkatest.NewReal(t), 2)
			values := f.produceNumbers(0, 200)
			process, _ := f.startWorker(transactionWorker{StopKey: kmsg.EndTxn, IsSnoozing: isSnoozing})
			if err := process.Kill(); err != nil {
				t.Fatal(err)
			}
			killedAt := time.Now()
			f.startListener(newCopyHandler(f.output))
			kafkatest.WaitUntil(t, "the worker's transaction has ended", func() bool { return !f.hasOpenTransaction(f.output) })
			t.Logf("readers were blocked for %v", time.Since(killedAt))
			f.assertCommitted(f.output, values...)
		})
	}
}

func TestCrashingEntryIsDeadLetteredInTransaction(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.NewReal(t), 1)
	values, due := append(formatValues("v", 10), "crash"), time.Now().Add(2*time.Second)
	// A first member moves the records to the delay queue.
	first, stop := f.startListener(newTextHandler(func(*textRecord) error { return ack.Snooze(time.Until(due)) }))
	f.Produce(kafkatest.NewRecords(f.input, values...)...)
	kafkatest.WaitUntil(t, "the records are delayed", func() bool { return first.Status().Totals.Delayed >= int64(len(values)) })
	stop()
	for crashCount := 0; ; crashCount++ {
		err := f.buildCommand(transactionWorker{IsCrashing: true}).Run()
		if err == nil {
			break
		}
		if exitErr, ok := errors.AsType[*exec.ExitError](err); !ok || exitErr.ExitCode() != crashExitCode || crashCount == 8 {
			t.Fatalf("the worker ended with %v after %d crashes", err, crashCount)
		}
	}
	f.startListener(newCopyHandler(f.output))
	f.assertCommitted(f.input+"-dlt", "crash")
	f.assertCommitted(f.output, removeValues(values, "crash")...)
}

func TestFrozenWorkerIsFencedAndRejoins(t *testing.T) {
	t.Parallel()
	for name, worker := range map[string]transactionWorker{
		"before its offsets":                {StopKey: kmsg.AddOffsetsToTxn},
		"before its commit":                 {StopKey: kmsg.EndTxn},
		"before the offsets of its entries": {StopKey: kmsg.AddOffsetsToTxn, IsSnoozing: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newTransactionFixture(t, kafkatest.NewReal(t), 2)
			values := f.produceNumbers(0, 200)
			process, lines := f.startWorker(worker)
			_, stop := f.startListener(newCopyHandler(f.output))
			f.assertCommitted(f.output, values...)
			if err := process.Signal(syscall.SIGCONT); err != nil {
				t.Fatal(err)
			}
			stop()
			if line := kafkatest.ReceiveValue(t, "the worker has rejoined", lines); line != "assigned" {
				t.Fatalf("the worker printed %q", line)
			}
			f.assertCommitted(f.output, append(values, f.produceNumbers(200, 220)...)...)
		})
	}
}

// The zombie sends no heartbeat during the test, so only the broker can stop its commit.
func TestGenerationFencesTransactionOfZombie(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1)
	f.config.SessionTimeout, f.config.HeartbeatInterval, f.config.Balance = 4*time.Minute, 3*time.Minute, consumer.Range
	values, started, resumed := f.produceNumbers(0, 1), make(chan struct{}, 1), make(chan struct{})
	zombie, _ := f.startListener(listener.Func[string](func(ctx context.Context, r *textRecord) error {
		started <- struct{}{}
		select {
		case <-resumed:
		case <-ctx.Done():
		}
		return f.sender.Send(ctx, r.Value)
	}))
	kafkatest.ReceiveValue(t, "the zombie's handler", started)
	groups, err := f.Admin.DescribeGroups(t.Context(), f.config.Group)
	if err == nil {
		err = engine.SendLeaveGroup(t.Context(), f.Client, f.config.Group, groups[f.config.Group].Members[0].MemberID)
	}
	if err != nil {
		t.Fatal(err)
	}
	f.startListener(newCopyHandler(f.output))
	f.assertCommitted(f.output, values...)
	before := zombie.Status().Totals
	close(resumed)
	kafkatest.WaitUntil(t, "the zombie has tried to commit its record", func() bool {
		totals := zombie.Status().Totals
		if totals.Accepted == 0 {
			before = totals
		}
		return totals.CommitErrors+totals.Commits >= before.CommitErrors+before.Commits+2
	})
	f.assertCommitted(f.output, values...)
}

// Every second request of one type is lost, or its response is, in the transactions of all three sources.
func TestLostTransactionRequestsLeaveNoDuplicate(t *testing.T) {
	t.Parallel()
	for _, key := range []kmsg.Key{kmsg.TxnOffsetCommit, kmsg.EndTxn} {
		for faultName, fault := range map[string]requestFault{"request": dropRequest, "response": dropResponse} {
			for sourceName, waitErr := range map[string]error{"retry topic": errAttemptFailed, "delay queue": ack.Snooze(100 * time.Millisecond)} {
				t.Run(fmt.Sprint(key.Name(), " ", faultName, " ", sourceName), func(t *testing.T) {
					t.Parallel()
					f := newTransactionFixture(t, kafkatest.New(t), 2)
					var requestCount atomic.Int32
					f.cluster.Options = []kgo.Opt{newFaultDialer(func(actual kmsg.Key) requestFault {
						if actual == key && requestCount.Add(1)%2 == 0 {
							return fault
						}
						return noFault
					})}
					values, handler := f.produceNumbers(0, 40), f.newWaitingHandler(waitErr)
					options := listener.Options(listener.RetryTopics(100*time.Millisecond), listener.StrictAttempts())
					_, stop := f.startListener(handler, options)
					f.assertCommitted(f.output, values...)
					stop()
					f.startListener(handler, options)
					f.assertCommitted(f.output, append(values, f.produceNumbers(40, 60)...)...)
				})
			}
		}
	}
}

func TestCommitWithUnknownOutcomeIsResolved(t *testing.T) {
	t.Parallel()
	for name, isCommitted := range map[string]bool{"committed": true, "aborted": false} {
		for sourceName, isSnoozing := range map[string]bool{"source": false, "delay queue": true} {
			t.Run(name+" "+sourceName, func(t *testing.T) {
				t.Parallel()
				f := newTransactionFixture(t, kafkatest.NewFake(t), 1)
				var isArmed, hasLostResponse, hasFailed atomic.Bool
				f.cluster.Options = []kgo.Opt{newFaultDialer(func(key kmsg.Key) requestFault {
					if key == kmsg.Produce && isArmed.Load() && !isCommitted {
						hasLostResponse.Store(true)
					}
					if key == kmsg.EndTxn && isArmed.Load() && isCommitted && !hasLostResponse.Load() {
						return dropResponse
					}
					return noFault
				})}
				// The commit, or its repetition, gets an error that says nothing about its outcome.
				f.Fake.ControlKey(kmsg.EndTxn.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
					if !isArmed.Load() || !hasLostResponse.Swap(isCommitted) {
						return nil, nil, false
					}
					hasFailed.Store(true)
					resp := req.ResponseKind().(*kmsg.EndTxnResponse)
					resp.ErrorCode = kerr.InvalidProducerIDMapping.Code
					return resp, nil, true
				})
				var calls recorder[string]
				f.startListener(listener.Func[string](func(ctx context.Context, r *textRecord) error {
					if isSnoozing && calls.add(r.Value) == 1 {
						return ack.Snooze(500 * time.Millisecond)
					}
					isArmed.Store(true)
					return f.sender.Send(ctx, r.Value)
				}))
				values := f.produceNumbers(0, 1)
				kafkatest.WaitUntil(t, "the commit has failed", hasFailed.Load)
				f.assertCommitted(f.output, append(values, f.produceNumbers(1, 30)...)...)
			})
		}
	}
}

func TestExpiredProducerIDIsReplaced(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.NewFake(t), 1)
	f.startListener(newCopyHandler(f.output))
	values := f.produceNumbers(0, 10)
	f.assertCommitted(f.output, values...)
	var expiredEpoch atomic.Pointer[int16]
	f.Fake.ControlKey(kmsg.AddOffsetsToTxn.Int16(), func(raw kmsg.Request) (kmsg.Response, error, bool) {
		f.Fake.KeepControl()
		req := raw.(*kmsg.AddOffsetsToTxnRequest)
		expiredEpoch.CompareAndSwap(nil, &req.ProducerEpoch)
		resp := req.ResponseKind().(*kmsg.AddOffsetsToTxnResponse)
		resp.ErrorCode = kerr.InvalidProducerIDMapping.Code
		return resp, nil, req.ProducerEpoch == *expiredEpoch.Load()
	})
	f.assertCommitted(f.output, append(values, f.produceNumbers(10, 20)...)...)
}

func TestRejectedCommitMetadataStopsTransactionalListener(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.NewFake(t), 1)
	f.config.Order = consumer.Unordered
	f.Fake.ControlKey(kmsg.TxnOffsetCommit.Int16(), func(raw kmsg.Request) (kmsg.Response, error, bool) {
		f.Fake.KeepControl()
		req := raw.(*kmsg.TxnOffsetCommitRequest)
		resp := req.ResponseKind().(*kmsg.TxnOffsetCommitResponse)
		resp.Topics = []kmsg.TxnOffsetCommitResponseTopic{{
			Topic: f.input, Partitions: []kmsg.TxnOffsetCommitResponseTopicPartition{{ErrorCode: kerr.OffsetMetadataTooLarge.Code}},
		}}
		return resp, nil, strings.Contains(*req.Topics[0].Partitions[0].Metadata, "hark1:")
	})
	values := f.produceNumbers(0, 10)
	c, err := factory.NewConsumer(f.cluster).Container(f.config, listener.Func[string](func(ctx context.Context, r *textRecord) error {
		if r.Value == "0" {
			return ack.RetryAfter(errAttemptFailed, time.Hour)
		}
		return f.sender.Send(ctx, r.Value)
	}))
	if err == nil {
		err = c.Run(t.Context())
	}
	if !errors.Is(err, kerr.OffsetMetadataTooLarge) {
		t.Fatalf("Run returned %v", err)
	}
	f.config.Order = consumer.ByPartition
	f.startListener(newCopyHandler(f.output))
	f.assertCommitted(f.output, values...)
}

func TestBlockedTransactionDoesNotBlockRebalance(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 2)
	f.config.Balance, f.config.RebalanceTimeout = consumer.Range, 3*time.Second
	var isBlocked, hasFailed atomic.Bool
	isBlocked.Store(true)
	f.cluster.Options = []kgo.Opt{newFaultDialer(func(key kmsg.Key) requestFault {
		if key == kmsg.Produce && isBlocked.Load() {
			hasFailed.Store(true)
			return dropRequest
		}
		return noFault
	})}
	values := f.produceNumbers(0, 40)
	f.startListener(newCopyHandler(f.output))
	kafkatest.WaitUntil(t, "a write has failed", hasFailed.Load)
	f.cluster.Options = nil
	second, _ := f.startListener(newCopyHandler(f.output))
	kafkatest.WaitUntil(t, "the second member has accepted a record", func() bool { return second.Status().Totals.Accepted > 0 })
	isBlocked.Store(false)
	f.assertCommitted(f.output, values...)
}

func TestTransactionsNeedOnlyDocumentedACLs(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewSecure(t)
	f := newTransactionFixture(t, c.Cluster, 1)
	user, password := c.NewUser()
	f.cluster = factory.Config{Brokers: c.SecureBrokers, TLS: c.TLS, SASL: factory.SASLScram512(user, password), Logger: zap.NewNop()}
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, f.input, kmsg.ACLOperationRead)
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, f.output, kmsg.ACLOperationWrite)
	c.GrantACLs(user, kmsg.ACLResourceTypeGroup, f.config.Group, kmsg.ACLOperationRead)
	container, err := factory.NewConsumer(f.cluster).Container(f.config, newCopyHandler(f.output))
	if err == nil {
		err = container.Run(t.Context())
	}
	prefix := "hark-" + f.config.Group + "-"
	if !errors.Is(err, listener.ErrAuthorization) || !strings.Contains(err.Error(), prefix) {
		t.Fatalf("Run returned %v", err)
	}
	c.GrantACLs(user, kmsg.ACLResourceTypeTransactionalId, prefix, kmsg.ACLOperationWrite)
	f.startListener(newCopyHandler(f.output))
	f.assertCommitted(f.output, f.produceNumbers(0, 10)...)
}

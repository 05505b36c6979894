package consumer_test

import (
	"bufio"
	"context"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafkatest"
)

// foreignMember is a member of the group that runs another client.
type foreignMember struct {
	stop func()

	mu     sync.Mutex
	values []string
}

func (n *foreignMember) addValue(value string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.values = append(n.values, value)
}

func (n *foreignMember) consumedValues() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return append([]string(nil), n.values...)
}

func (f *fixture) startKafkaGoReader(topic string) *foreignMember {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: f.Brokers, GroupID: f.group, Topic: topic, MaxWait: 200 * time.Millisecond,
		HeartbeatInterval: 100 * time.Millisecond, JoinGroupBackoff: 100 * time.Millisecond,
	})
	n := new(foreignMember)
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for ctx.Err() == nil {
			if m, err := reader.FetchMessage(ctx); err == nil {
				n.addValue(string(m.Value))
				_ = reader.CommitMessages(ctx, m) // fails in a rebalance, and the record is redelivered
			}
		}
	})
	n.stop = sync.OnceFunc(func() {
		cancel()
		wg.Wait()
		reader.Close()
	})
	f.t.Cleanup(n.stop)
	return n
}

func (f *fixture) startJavaConsumer(topic string) *foreignMember {
	cmd := f.ToolCommand(context.Background(), "console-consumer", "--topic", topic, "--group", f.group, "--from-beginning",
		"--consumer-property", "heartbeat.interval.ms=200", "--consumer-property", "auto.commit.interval.ms=100")
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		f.t.Fatal(err)
	}
	n := new(foreignMember)
	var wg sync.WaitGroup
	wg.Go(func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			n.addValue(lines.Text())
		}
	})
	n.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		wg.Wait()
		_ = cmd.Wait() // it reports the signal
	})
	f.t.Cleanup(n.stop)
	return n
}

// The member that joins first leads the group.
func TestSharesAGroupWithOtherClients(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		start     func(*fixture, string) *foreignMember
		balance   consumer.Balance
		harkLeads bool
	}{
		"Reader leads":   {(*fixture).startKafkaGoReader, consumer.Range, false},
		"Reader follows": {(*fixture).startKafkaGoReader, consumer.Range, true},
		"Java leads":     {(*fixture).startJavaConsumer, "", false},
		"Java follows":   {(*fixture).startJavaConsumer, "", true},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEngines(t, func(t *testing.T, f *fixture) {
				topic := f.NewTopic(4)
				config := f.newConfig(topic)
				config.Balance, config.Order = c.balance, consumer.ByKey
				written := 0
				write := func() {
					records := kafkatest.NewRecords(topic, "", "", "", "")
					for p, rec := range records {
						rec.Partition, rec.Value = int32(p), []byte(strconv.Itoa(written))
						written++
					}
					f.Produce(records...)
					f.WaitCommitted(f.group, topic)
				}
				var m *member
				var other *foreignMember
				if c.harkLeads {
					m = f.startMember(config, nil)
					write()
					other = c.start(f, topic)
				} else {
					other = c.start(f, topic)
					write()
					m = f.startMember(config, nil)
				}
				m.waitForAssignment(2)
				ownCount, foreignCount := len(m.handledRecords()), len(other.consumedValues())
				write()
				m.waitForRecords(ownCount + 2)
				kafkatest.WaitUntil(t, "the other client's half", func() bool { return len(other.consumedValues()) >= foreignCount+2 })
				other.stop()
				m.waitForAssignment(4)
				write()

				deliveryCounts := map[string]int{}
				for _, v := range append(collectValues(m.handledRecords()), other.consumedValues()...) {
					deliveryCounts[v]++
				}
				for i := range written {
					if n := deliveryCounts[strconv.Itoa(i)]; n != 1 {
						t.Errorf("record %d was handled %d times", i, n)
					}
				}
			})
		})
	}
}

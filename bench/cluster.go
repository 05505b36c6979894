package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	kafkaScript = "../scripts/kafka"

	// maxShareMembers is a broker's default limit on the size of a share group.
	maxShareMembers = 200
)

// cluster is the brokers under test. The harness's main goroutine owns it.
type cluster struct {
	seeds           []string
	nodes           []int32
	pids            []int  // of the brokers that scripts/kafka started
	ownPort         string // set if the harness started the cluster
	client          *kgo.Client
	admin           *kadm.Client
	currentTopic    *topic
	maxBacklogBytes int64
	finishedGroups  []string // of the runs whose topics have not been deleted
}

func newUniqueName() string { return "bench-" + uuid.NewString()[:13] }

func openCluster(ctx context.Context, o options, size int) (_ *cluster, err error) {
	c, address := &cluster{maxBacklogBytes: cmp.Or(o.backlogMiB, defaultBacklogMiB) << 20}, o.brokers
	if address == "" {
		// The delay lets the members of one peer join in a single rebalance.
		start := exec.Command(kafkaScript, "start", "--port", strconv.Itoa(o.port), "--brokers", strconv.Itoa(size),
			"--set", "group.initial.rebalance.delay.ms=300", "--set", "log.segment.delete.delay.ms=0")
		start.Stderr = os.Stderr
		out, err := start.Output()
		if err != nil {
			return nil, fmt.Errorf("%s start: %w", kafkaScript, err)
		}
		address, c.ownPort = strings.TrimSpace(string(out)), strconv.Itoa(o.port)
	}
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	c.seeds = strings.Split(address, ",")
	if c.client, err = kgo.NewClient(kgo.SeedBrokers(c.seeds...), kgo.MetadataMinAge(50*ms)); err != nil {
		return nil, err
	}
	c.admin = kadm.NewClient(c.client)
	brokers, err := c.admin.ListBrokers(ctx)
	if err != nil {
		return nil, fmt.Errorf("brokers %s: %w", address, err)
	}
	c.nodes = brokers.NodeIDs()
	if host, port, _ := net.SplitHostPort(c.seeds[0]); host == "127.0.0.1" || host == "localhost" {
		for _, node := range c.nodes {
			out, _ := exec.Command(kafkaScript, "pid", "--port", port, fmt.Sprint(node)).Output()
			if pid, err := strconv.Atoi(strings.TrimSpace(string(out))); err == nil {
				c.pids = append(c.pids, pid)
			}
		}
	}
	return c, nil
}

func (c *cluster) close() {
	if c.client != nil {
		c.deleteOutputTopics()
		c.deleteTopic()
		c.client.Close()
	}
	if c.ownPort != "" {
		if out, err := exec.Command(kafkaScript, "stop", "--port", c.ownPort).CombinedOutput(); err != nil {
			log.Printf("%s stop: %v: %s", kafkaScript, err, out)
		}
	}
}

// createGroup sets the offsets of the new group j.Group to j.From, or to 0 where the peer generates
// its records. Every share group uses read_committed, which Hark sets for a new group.
func (c *cluster) createGroup(ctx context.Context, j job) error {
	from := j.From
	switch {
	case j.Kind == producerOnly:
		return nil
	case j.isGenerated():
		from = make([]int64, outputPartitions)
	}
	var start kadm.Offsets
	for p, at := range from {
		start.Add(kadm.Offset{Topic: j.Topic, Partition: int32(p), At: at, LeaderEpoch: -1})
	}
	if j.Fail == permanentFailure {
		if _, err := c.countNewDeadLetters(ctx, j.Topic); err != nil {
			return err
		}
	}
	if j.Kind != shareGroup {
		return retryUntilSuccess(ctx, func() error { return c.admin.CommitAllOffsets(ctx, j.Group, start) })
	}
	if err := c.setGroupConfig(ctx, j.Group, "share.isolation.level", "read_committed"); err != nil {
		return err
	}
	return retryUntilSuccess(ctx, func() error {
		altered, err := c.admin.AlterShareGroupOffsets(ctx, j.Group, start)
		return errors.Join(err, altered.Error())
	})
}

func (c *cluster) setGroupConfig(ctx context.Context, group, name, value string) error {
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}
	resp, err := req.RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(resp.Resources[0].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("setting %s of group %s: %w", name, group, err)
	}
	return nil
}

// createTopics returns once the topics have leaders.
func (c *cluster) createTopics(ctx context.Context, partitions int, names ...string) error {
	created, err := c.admin.CreateTopics(ctx, int32(partitions), 1, map[string]*string{"max.message.bytes": new("2097152")}, names...)
	if err := errors.Join(err, created.Error()); err != nil {
		return fmt.Errorf("creating %v: %w", names, err)
	}
	for _, name := range names {
		if _, err := c.fetchEndOffsets(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// retryUntilSuccess calls attempt for up to stallTimeout, since a new topic's metadata takes time
// to reach every broker.
func retryUntilSuccess(ctx context.Context, attempt func() error) error {
	for end := time.Now().Add(stallTimeout); ; {
		if err := attempt(); err == nil || time.Now().After(end) || sleepContext(ctx, 100*ms) != nil {
			return err
		}
	}
}

// countNewDeadLetters returns the number of dead letters written since the previous call.
func (c *cluster) countNewDeadLetters(ctx context.Context, topic string) (int64, error) {
	total, err := c.countRecords(ctx, topic+"-dlt")
	written := total - c.currentTopic.deadLetters
	c.currentTopic.deadLetters = total
	return written, err
}

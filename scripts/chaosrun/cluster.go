//go:build unix

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Workers authenticate as the user that scripts/kafka creates, so that ACLs apply to them.
const workerUser, workerPassword = "hark", "hark-secret"

const (
	offsetsTopic          = "__consumer_offsets"
	shareStateTopic       = "__share_group_state"
	transactionStateTopic = "__transaction_state"
	adminTimeout          = 90 * time.Second
)

var brokerSettings = []string{
	"default.replication.factor=3", "min.insync.replicas=2", "auto.create.topics.enable=false",
	"auto.leader.rebalance.enable=false", "log.message.timestamp.type=LogAppendTime",
	"super.users=User:ANONYMOUS", "allow.everyone.if.no.acl.found=true",
	"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_PLAINTEXT,SSL:SSL",
}

// cluster administers the brokers of a run. Its fields do not change after openCluster.
type cluster struct {
	port            int // zero if the run did not start the brokers
	keepRunning     bool
	adminAddresses  []string // indexed by broker number minus 1
	workerAddresses []string
	client          *kgo.Client
	admin           *kadm.Client
}

func openCluster(ctx context.Context, o options) (c *cluster, err error) {
	c = &cluster{keepRunning: o.keep}
	if o.broker != "" {
		if a, err := netip.ParseAddrPort(o.broker); err != nil || !a.Addr().IsLoopback() {
			return nil, fmt.Errorf("-broker must be on loopback, such as 127.0.0.1:9092, not %q", o.broker)
		}
		c.adminAddresses, c.workerAddresses = []string{o.broker}, []string{o.broker}
	} else {
		c.port = o.port
		for n := range 3 {
			c.adminAddresses = append(c.adminAddresses, "127.0.0.1:"+strconv.Itoa(o.port+n))
			c.workerAddresses = append(c.workerAddresses, "127.0.0.1:"+strconv.Itoa(o.port+6+n))
		}
		start := []string{"start", "--brokers", "3", "--secure", "--version", o.version}
		for _, s := range slices.Concat(brokerSettings, o.profile.listBrokerTimeouts()) {
			start = append(start, "--set", s)
		}
		if !c.keepRunning || c.runKafkaScript(ctx, "pid", "1") != nil {
			if err := c.runKafkaScript(ctx, start...); err != nil {
				return nil, err
			}
		}
	}
	if c.client, err = c.newClient(); err != nil {
		return nil, errors.Join(err, c.close(o.name))
	}
	c.admin = kadm.NewClient(c.client)
	return c, nil
}

// close stops the cluster, or else deletes the topics whose names start with prefix.
func (c *cluster) close(prefix string) error {
	ctx, cancel := context.WithTimeout(context.Background(), adminTimeout)
	defer cancel()
	if c.client != nil {
		defer c.client.Close()
	}
	if c.port != 0 && !c.keepRunning {
		return c.runKafkaScript(ctx, "stop")
	}
	if c.admin == nil {
		return nil
	}
	topics, err := c.admin.ListTopics(ctx)
	for name := range topics {
		if strings.Contains(name, prefix) { // the name of a delay queue contains that of its group
			err = errors.Join(err, c.deleteTopic(ctx, name))
		}
	}
	return err
}

func (c *cluster) runKafkaScript(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, "scripts/kafka", append(args, "--port", strconv.Itoa(c.port))...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	// A separate session gives the brokers their own CPU scheduling group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// Short-lived brokers do not benefit from the optimizing compiler.
	cmd.Env = append(os.Environ(), "JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("scripts/kafka %s: %w\n%s", args[0], err, out)
	}
	return nil
}

func (c *cluster) newClient(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(opts, kgo.SeedBrokers(c.adminAddresses...), kgo.MetadataMinAge(100*time.Millisecond), kgo.DisableClientMetrics())...)
}

// retryUntilSuccess calls attempt until it succeeds or adminTimeout expires, since an injected
// fault may make it fail.
func retryUntilSuccess(ctx context.Context, description string, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	for {
		err := attempt(ctx)
		if err == nil {
			return nil
		}
		if !sleepContext(ctx, 100*time.Millisecond) {
			return fmt.Errorf("%s: %w", description, err)
		}
	}
}

// ignoreErrors returns nil if err matches one of ignored, and otherwise err.
func ignoreErrors(err error, ignored ...error) error {
	if slices.ContainsFunc(ignored, func(h error) bool { return errors.Is(err, h) }) {
		return nil
	}
	return err
}

func (c *cluster) createTopic(ctx context.Context, topic string, partitions int, configs map[string]*string) (id [16]byte, err error) {
	err = retryUntilSuccess(ctx, "creating "+topic, func(ctx context.Context) error {
		created, err := c.admin.CreateTopic(ctx, int32(partitions), int16(len(c.adminAddresses)), configs, topic)
		id = created.ID
		return err
	})
	return id, err
}

func (c *cluster) deleteTopic(ctx context.Context, topic string) error {
	return retryUntilSuccess(ctx, "deleting "+topic, func(ctx context.Context) error {
		_, err := c.admin.DeleteTopic(ctx, topic)
		return ignoreErrors(err, kerr.UnknownTopicOrPartition)
	})
}

// waitForReplicas returns once every partition has all of its replicas in sync.
func (c *cluster) waitForReplicas(ctx context.Context) error {
	return retryUntilSuccess(ctx, "waiting for replicas", func(ctx context.Context) error {
		topics, err := c.admin.ListTopicsWithInternal(ctx)
		topics.EachPartition(func(p kadm.PartitionDetail) {
			if len(p.ISR) < len(p.Replicas) {
				err = fmt.Errorf("%s/%d has only %v in sync", p.Topic, p.Partition, p.ISR)
			}
		})
		return err
	})
}

// moveLeaders moves the leadership of each partition of the named topics to its next replica.
func (c *cluster) moveLeaders(ctx context.Context, names ...string) error {
	return retryUntilSuccess(ctx, "moving leaders", func(ctx context.Context) error {
		topics, err := c.admin.ListTopicsWithInternal(ctx, names...)
		if err != nil {
			return err
		}
		var moves kadm.AlterPartitionAssignmentsReq
		topics.EachPartition(func(p kadm.PartitionDetail) {
			next := slices.Index(p.Replicas, p.Leader) + 1
			moves.Assign(p.Topic, p.Partition, slices.Concat(p.Replicas[next:], p.Replicas[:next]))
		})
		results, err := c.admin.AlterPartitionAssignments(ctx, moves)
		return errors.Join(err, results.Error(), c.electLeaders(ctx))
	})
}

func (c *cluster) electLeaders(ctx context.Context) error {
	results, err := c.admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, nil)
	for _, partitions := range results {
		for _, r := range partitions {
			err = errors.Join(err, ignoreErrors(r.Err, kerr.ElectionNotNeeded))
		}
	}
	return err
}

// setWritesDenied adds or removes an ACL that denies the workers writes to topic.
func (c *cluster) setWritesDenied(ctx context.Context, topic string, deny bool) error {
	rule := func() *kadm.ACLBuilder {
		return kadm.NewACLs().Topics(topic).ResourcePatternType(kadm.ACLPatternLiteral)
	}
	denial := rule().Deny("User:" + workerUser).DenyHosts("*").Operations(kadm.OpWrite)
	return retryUntilSuccess(ctx, "changing ACLs", func(ctx context.Context) error {
		if !deny {
			deleted, err := c.admin.DeleteACLs(ctx, denial)
			if err != nil {
				return err
			}
			return deleted[0].Err
		}
		// allow.everyone.if.no.acl.found stops applying once a topic has an ACL.
		for _, b := range []*kadm.ACLBuilder{rule().Allow("User:" + workerUser).Operations(kadm.OpAll), denial} {
			created, err := c.admin.CreateACLs(ctx, b)
			if err != nil {
				return err
			}
			if created[0].Err != nil {
				return created[0].Err
			}
		}
		return nil
	})
}

// alterFetchQuotas sets or removes the consumer_byte_rate of each client ID in rates.
func (c *cluster) alterFetchQuotas(ctx context.Context, rates map[string]float64, remove bool) error {
	var entries []kadm.AlterClientQuotaEntry
	for clientID, rate := range rates {
		entries = append(entries, kadm.AlterClientQuotaEntry{
			Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &clientID}},
			Ops:    []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: rate, Remove: remove}},
		})
	}
	return retryUntilSuccess(ctx, "changing quotas", func(ctx context.Context) error {
		results, err := c.admin.AlterClientQuotas(ctx, entries)
		for _, result := range results {
			err = errors.Join(err, result.Err)
		}
		return err
	})
}

// setSessionTimeout sets the session timeout of group, which a KIP-848 member cannot set itself.
func (c *cluster) setSessionTimeout(ctx context.Context, group string, timeout time.Duration) error {
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "consumer.session.timeout.ms", Value: new(formatMillis(timeout))}},
	}}
	resp, err := req.RequestWith(ctx, c.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
}

// saveLogs copies the brokers' logs to dir, since stopping the cluster deletes them.
func (c *cluster) saveLogs(dir string) (err error) {
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	for n := 1; n <= 3 && c.port != 0; n++ {
		log, readErr := os.ReadFile(fmt.Sprintf("%s/hark/kafka/clusters/%d/%d/log", cache, c.port, n))
		err = errors.Join(err, readErr, os.WriteFile(fmt.Sprintf("%s/broker-%d.log", dir, n), log, 0o600))
	}
	return err
}

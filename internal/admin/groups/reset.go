package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/scan"
)

const maxMembersInError = 5

// Reset is a change to a group's offsets.
type Reset struct {
	Group   string `json:"group"`
	Type    string `json:"kind"`
	Moves   []Move `json:"partitions"`
	Applied bool   `json:"applied"`

	Time time.Time `json:"time,omitzero"` // in UTC, if the position is a time
}

// Move is the change in one partition.
type Move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      *int64 `json:"from"`
	To        int64  `json:"to"`

	// Skipped counts the unfinished offsets below To, and Repeated the finished
	// offsets from To on. UpperBounds is true if the actual counts may be lower.
	Skipped     int64 `json:"skipped"`
	Repeated    int64 `json:"repeated"`
	UpperBounds bool  `json:"upperBounds,omitempty"`
}

// ResetRequest describes a reset of a group that has no members.
type ResetRequest struct {
	Group    string
	Position scan.Position

	// Partitions maps topics to partitions, where nil selects all of a topic's.
	// If it is empty, all of the group's topics are reset.
	Partitions map[string][]int32

	// Apply stores the new offsets. Without it, nothing changes.
	Apply bool
}

// Reset computes the effect of request, and stores the offsets if request.Apply is set.
func (c *Client) Reset(ctx context.Context, request ResetRequest) (*Reset, error) {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	reset, err := planReset(ctx, c.Kafka, request)
	if err != nil || !request.Apply {
		return reset, err
	}
	return reset, reset.storeOffsets(ctx, c.Kafka)
}

func planReset(ctx context.Context, client *kgo.Client, request ResetRequest) (*Reset, error) {
	if err := validateTime(request.Position, time.Now()); err != nil {
		return nil, err
	}
	group, err := describeGroup(ctx, client, request.Group)
	if err != nil {
		return nil, err
	}
	if err := group.checkResettable(); err != nil {
		return nil, err
	}
	if group.Type == Share {
		if err := checkShareResetSupport(ctx, client); err != nil {
			return nil, fmt.Errorf("share group %q: %w", group.Name, err)
		}
	}
	selected := request.Partitions
	if len(selected) == 0 {
		if len(group.Topics) == 0 {
			return nil, fmt.Errorf("group %q has no offsets: name a topic", group.Name)
		}
		selected = map[string][]int32{}
		for _, topic := range group.Topics {
			selected[topic] = nil
		}
	}
	reset := &Reset{Group: group.Name, Type: group.Type, Time: request.Position.Time().UTC()}
	for _, topic := range slices.Sorted(maps.Keys(selected)) {
		targets, err := scan.ListOffsetRanges(ctx, client, topic, request.Position)
		if err != nil {
			return nil, err
		}
		moves, err := group.planTopicMoves(topic, selected[topic], request.Position, targets)
		if err != nil {
			return nil, err
		}
		reset.Moves = append(reset.Moves, moves...)
	}
	return reset, nil
}

// planTopicMoves moves partitions of topic, or all if it is nil, to the start
// offsets of targets, which position resolved to.
func (g *Group) planTopicMoves(topic string, partitions []int32, position scan.Position, targets map[int32]scan.OffsetRange) (moves []Move, err error) {
	if partitions == nil {
		partitions = slices.Collect(maps.Keys(targets))
	}
	current := map[int32]Partition{}
	for _, p := range g.Partitions {
		if p.Topic == topic {
			current[p.Partition] = p
		}
	}
	for _, partition := range slices.Compact(slices.Sorted(slices.Values(partitions))) {
		target, ok := targets[partition]
		if !ok {
			return nil, fmt.Errorf("topic %q has no partition %d: it has 0 to %d", topic, partition, len(targets)-1)
		}
		progress := cmp.Or(current[partition], Partition{Topic: topic, Partition: partition})
		move := progress.planMove(g.Type, target.Start)
		if err := move.validateOffset(position); err != nil {
			return nil, err
		}
		moves = append(moves, move)
	}
	return moves, nil
}

func (g *Group) checkResettable() error {
	if g.Type != Share && g.Type != Consumer {
		return fmt.Errorf("group %q is a %s group: only share groups and consumer groups can be reset", g.Name, g.Type)
	}
	if err := g.Err(); err != nil || len(g.Members) == 0 {
		return err
	}
	var names []string
	for _, m := range g.Members[:min(len(g.Members), maxMembersInError)] {
		names = append(names, m.ClientID+" on "+strings.TrimPrefix(m.Host, "/"))
	}
	if omittedCount := len(g.Members) - len(names); omittedCount > 0 {
		names = append(names, fmt.Sprintf("and %d more", omittedCount))
	}
	return fmt.Errorf("%s group %q has members (%s): stop them before a reset", g.Type, g.Name, strings.Join(names, ", "))
}

// checkShareResetSupport rejects Kafka 4.1, which accepts a reset and does not apply it.
// It is detected by its lack of DescribeShareGroupOffsets v1.
func checkShareResetSupport(ctx context.Context, client *kgo.Client) error {
	brokers, err := kadm.NewClient(client).ApiVersions(ctx)
	for _, broker := range brokers {
		if version, ok := broker.KeyMaxVersion(kmsg.DescribeShareGroupOffsets.Int16()); broker.Err == nil && (!ok || version < 1) {
			return errors.New("a reset needs Kafka 4.2 or later: use a new group, with share.auto.offset.reset set")
		}
	}
	return kafka.ClassifyError(err)
}

// storeOffsets applies r. The broker rejects it if a member has joined since planReset.
func (r *Reset) storeOffsets(ctx context.Context, client *kgo.Client) error {
	var offsets kadm.Offsets
	for _, m := range r.Moves {
		offsets.AddOffset(m.Topic, m.Partition, m.To, -1)
	}
	var err error
	if admin := kadm.NewClient(client); r.Type == Share {
		altered, requestErr := admin.AlterShareGroupOffsets(ctx, r.Group, offsets)
		err = cmp.Or(requestErr, altered.Error())
	} else {
		err = admin.CommitAllOffsets(ctx, r.Group, offsets)
	}
	if err != nil {
		return fmt.Errorf("resetting group %q, which may be partially applied: %w", r.Group, kafka.ClassifyError(err))
	}
	if err := r.verifyOffsets(ctx, client); err != nil {
		return fmt.Errorf("resetting group %q: %w", r.Group, err)
	}
	r.Applied = true
	return nil
}

// verifyOffsets reads the offsets back, since a broker may accept a share group's and fail to store them.
func (r *Reset) verifyOffsets(ctx context.Context, client *kgo.Client) error {
	return pollUntilDone(ctx, func(elapsed time.Duration) (bool, error) {
		group, err := describeGroup(ctx, client, r.Group)
		if err != nil || len(group.Members) > 0 { // a member that has joined since advances the offsets
			return true, err
		}
		stored := map[Move]bool{}
		for _, p := range group.Partitions {
			stored[Move{Topic: p.Topic, Partition: p.Partition, To: *cmp.Or(p.Offset, new(int64(-1)))}] = true
		}
		i := slices.IndexFunc(r.Moves, func(m Move) bool { return !stored[Move{Topic: m.Topic, Partition: m.Partition, To: m.To}] })
		if i >= 0 && elapsed > propagationTimeout {
			m := r.Moves[i]
			return true, fmt.Errorf("the broker accepted offset %d for %s/%d but does not return it: see the broker's log", m.To, m.Topic, m.Partition)
		}
		return i < 0, nil
	})
}

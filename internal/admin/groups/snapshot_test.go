package groups

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/hark-go/hark/internal/record"
)

func TestBuildGroupSumsKnownLags(t *testing.T) {
	t.Parallel()
	committed, uncommitted := record.TopicPartition{Topic: "orders"}, record.TopicPartition{Topic: "orders", Partition: 1}
	for name, test := range map[string]struct {
		uncommittedEnd *int64
		isPartial      bool
		expectedError  string
	}{
		"empty partition":     {new(int64(5)), false, ""},
		"non-empty partition": {new(int64(6)), true, ""},
		"unknown end offset":  {nil, true, "end offsets: request failed"},
	} {
		builder := snapshotBuilder{group: Group{Type: Consumer}, partitions: map[record.TopicPartition]Partition{
			committed: {Offset: new(int64(3))}, uncommitted: {},
		}}
		group := builder.buildGroup(logBounds{
			starts: map[record.TopicPartition]*int64{uncommitted: new(int64(5))},
			ends:   map[record.TopicPartition]*int64{committed: new(int64(10)), uncommitted: test.uncommittedEnd},
			err:    errors.New("request failed"),
		})
		if *group.Lag != 7 || group.LagPartial != test.isPartial || group.Error != test.expectedError {
			t.Errorf("%s: Lag %d, LagPartial %t, Error %q", name, *group.Lag, group.LagPartial, group.Error)
		}
	}
}

func TestGroupDeletedAfterListingIsDead(t *testing.T) {
	t.Parallel()
	var builder snapshotBuilder
	if builder.checkResponse("members", true, kerr.GroupIDNotFound, nil) || builder.group.State != "Dead" || builder.group.Err() != nil {
		t.Errorf("the group is %+v", builder.group)
	}
}

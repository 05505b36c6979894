package consumer_test

import (
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafkatest"
)

// The codes are those that Kafka's definition of the commit response lists, and
// the others that the Java client knows. Each fails one commit.
func TestCommitRecoversFromEveryErrorCode(t *testing.T) {
	codes := []*kerr.Error{
		kerr.GroupAuthorizationFailed, kerr.NotCoordinator, kerr.CoordinatorNotAvailable, kerr.CoordinatorLoadInProgress,
		kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.InvalidCommitOffsetSize, kerr.FencedMemberEpoch, kerr.GroupIDNotFound,
		kerr.StaleMemberEpoch, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition, kerr.TopicAuthorizationFailed,
		kerr.RequestTimedOut, kerr.OffsetMetadataTooLarge, kerr.RebalanceInProgress, kerr.UnknownServerError,
	}
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		var next atomic.Pointer[kerr.Error]
		f.interceptCommits(func(kmsg.OffsetCommitRequestTopicPartition) *kerr.Error { return next.Swap(nil) })
		m := f.startMember(f.newConfig(topic), nil)
		for _, code := range codes {
			next.Store(code)
			f.FillTopic(topic, 1)
			kafkatest.WaitUntil(t, "a commit to get "+code.Message, func() bool { return next.Load() == nil })
			f.WaitCommitted(f.group, topic)
		}
		m.stopAndWait()
		if totals := m.Status().Totals; totals.Received != int64(len(codes)) || totals.CommitErrors != int64(len(codes)) {
			t.Errorf("totals after %d codes: %+v", len(codes), totals)
		}
	})
}

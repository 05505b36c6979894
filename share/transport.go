package share

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/retry"
)

const (
	closeEpoch      = -1
	recordLimitMode = 1 // KIP-1206; ShareFetch v1 has no such field

	// failureReportThreshold is how many consecutive failures raise a problem. A
	// single one is routine: an idle connection closes, or a leader moves.
	failureReportThreshold = 3

	// maxServerErrors consecutive backoffs last about ten seconds, in which a
	// heartbeat revokes a deleted topic.
	maxServerErrors = 16

	// lateResponseMargin is how long after its maximum wait a busy broker may still complete a fetch.
	lateResponseMargin = 250 * time.Millisecond
)

// transportState is the state of the share session protocol with one broker.
type transportState struct {
	epoch         int32     // of the next request; 0 when no session is open
	isStale       bool      // the broker may still have a session that the member has abandoned
	retryAt       time.Time // no request before this
	lastRequestAt time.Time
}

// transport sends the requests of one share session and counts their failures.
// Only the session's goroutine uses it, so it has no lock. Cancelling a request
// closes the connection, which releases every lock of the session.
type transport struct {
	client          *kgo.Client
	broker          int32
	group, memberID string

	transportState
	failureCount     int
	serverErrorCount int         // consecutive fetches that failed with UNKNOWN_SERVER_ERROR
	secondClient     *kgo.Client // see selectAckBroker
}

func (t *transport) sendFetch(ctx context.Context, next step, changes sessionChanges) (*kmsg.ShareFetchResponse, error) {
	req := kmsg.NewPtrShareFetchRequest()
	req.GroupID, req.MemberID, req.ShareSessionEpoch = &t.group, &t.memberID, t.epoch
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes = int32(next.maxWait.Milliseconds()), 1, int32(next.size.bytes)
	req.MaxRecords = int32(min(next.size.records, 1<<20))
	req.BatchSize = req.MaxRecords
	if next.size.isExact {
		req.ShareAcquireMode = recordLimitMode
	}
	for id, partitions := range changes.added {
		req.Topics = append(req.Topics, kmsg.ShareFetchRequestTopic{TopicID: id, Partitions: partitions})
	}
	for id, partitions := range changes.forgotten {
		req.ForgottenTopicsData = append(req.ForgottenTopicsData, kmsg.ShareFetchRequestForgottenTopicsData{TopicID: id, Partitions: partitions})
	}
	return req.RequestWith(ctx, t.client.Broker(int(t.broker)))
}

// sendAcknowledge sends outcomes, renewals or a keep-alive, or closes the session.
func (t *transport) sendAcknowledge(ctx context.Context, next step, fetchMutedUntil time.Time) (*kmsg.ShareAcknowledgeResponse, error) {
	req := kmsg.NewPtrShareAcknowledgeRequest()
	req.GroupID, req.MemberID, req.ShareSessionEpoch = &t.group, &t.memberID, t.epoch
	req.IsRenewAck = next.kind == stepRenew
	if next.kind == stepCloseSession {
		req.ShareSessionEpoch = closeEpoch
	}
	req.Topics = encodeAckTopics(mergeRanges(next.acks))
	broker, err := t.selectAckBroker(fetchMutedUntil)
	if err != nil {
		return nil, err
	}
	return req.RequestWith(ctx, broker)
}

func encodeAckTopics(byPartition map[partitionID][]ackRange) (topics []kmsg.ShareAcknowledgeRequestTopic) {
	byTopic := map[[16]byte][]kmsg.ShareAcknowledgeRequestTopicPartition{}
	for id, ranges := range byPartition {
		entry := kmsg.ShareAcknowledgeRequestTopicPartition{Partition: id.index}
		entry.AcknowledgementBatches = encodeAckBatches[kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch](ranges)
		byTopic[id.topic] = append(byTopic[id.topic], entry)
	}
	for id, partitions := range byTopic {
		topics = append(topics, kmsg.ShareAcknowledgeRequestTopic{TopicID: id, Partitions: partitions})
	}
	return topics
}

// encodeAckBatches converts ranges for a ShareFetch or a ShareAcknowledge request.
func encodeAckBatches[B ~struct {
	FirstOffset      int64
	LastOffset       int64
	AcknowledgeTypes []int8
	UnknownTags      kmsg.Tags
}](ranges []ackRange) []B {
	batches, ackTypes := make([]B, len(ranges)), make([]int8, len(ranges))
	for i, r := range ranges {
		ackTypes[i] = int8(r.ackType)
		batches[i] = B{FirstOffset: r.first, LastOffset: r.last, AcknowledgeTypes: ackTypes[i : i+1]}
	}
	return batches
}

// selectAckBroker returns the handle for a ShareAcknowledge. A byte quota mutes
// the connection of the fetch, possibly for longer than the lock duration. It does
// not apply to acknowledgments, which use a second connection until fetchMutedUntil.
func (t *transport) selectAckBroker(fetchMutedUntil time.Time) (*kgo.Broker, error) {
	if !time.Now().Before(fetchMutedUntil) {
		t.closeSecondClient()
		return t.client.Broker(int(t.broker)), nil
	}
	if t.secondClient == nil {
		client, err := kgo.NewClient(t.client.Opts()...)
		if err != nil {
			return nil, err
		}
		t.secondClient = client
	}
	return t.secondClient.Broker(int(t.broker)), nil
}

func (t *transport) closeSecondClient() {
	if t.secondClient != nil {
		t.secondClient.Close()
		t.secondClient = nil
	}
}

// recordSuccess advances the epoch, and reports whether a reported failure has ended.
func (t *transport) recordSuccess(now time.Time) (hasRecovered bool) {
	t.epoch++
	if t.epoch < 0 {
		t.epoch = 1
	}
	hasRecovered = t.failureCount >= failureReportThreshold
	t.failureCount, t.lastRequestAt = 0, now
	return hasRecovered
}

// recordFailure abandons the session, and reports whether the failure is a problem.
func (t *transport) recordFailure(now time.Time, cause error) (isPersistent bool) {
	t.recordClose()
	// Closing a stale session makes the broker release its locks before they expire.
	t.isStale = !errors.Is(cause, kerr.ShareSessionNotFound)
	t.failureCount++
	if t.failureCount > 1 {
		t.retryAt = now.Add(retry.Backoff(t.failureCount))
	}
	return t.failureCount >= failureReportThreshold
}

func (t *transport) recordClose() { t.epoch, t.serverErrorCount, t.isStale = 0, 0, false }

// recordServerError notes a fetch that failed inside the broker, as one does on
// Kafka 4.4 while a deleted topic is still assigned. It reports whether the
// session is to be kept, with its locks.
func (t *transport) recordServerError(now time.Time) (isTolerated bool) {
	t.serverErrorCount++
	if t.epoch == 0 || t.failureCount > 0 || t.serverErrorCount > maxServerErrors {
		return false
	}
	t.recordSuccess(now)
	return true
}

// delayNextRequest waits out a fetch that got no response, because the broker
// serves a long poll even after its connection has closed. Closing the session
// sooner would release records to that fetch: they would spend a delivery, perhaps
// their last, and stay locked by no live member.
func (t *transport) delayNextRequest(now time.Time, maxWait time.Duration) {
	t.retryAt = latestTime(t.retryAt, now.Add(maxWait+lateResponseMargin))
}

// forgetFailures is for a broker that leads none of the member's partitions any
// more. It reports whether there were failures.
func (t *transport) forgetFailures() (hadFailures bool) {
	if t.failureCount == 0 {
		return false
	}
	t.failureCount, t.isStale = 0, false
	return true
}

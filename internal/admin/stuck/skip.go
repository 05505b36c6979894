package stuck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/delayed"
	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/control"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
)

// DefaultTimeout allows for the 10 seconds after which a member first polls for requests.
const DefaultTimeout = 20 * time.Second

const (
	pollInterval      = 250 * time.Millisecond
	resendInterval    = time.Second
	queueScanInterval = 2 * time.Second

	// resultTimeout is the least time for a skip that has started. A member waits 5
	// seconds for a handler that ignores its cancellation.
	resultTimeout = 20 * time.Second
)

// ErrNotHeld is wrapped by the error for a record that no member has. Nothing has changed.
var ErrNotHeld = errors.New("no member has the record")

// SkipRequest names the record to dead-letter.
type SkipRequest struct {
	Group   string
	Record  record.Position
	Timeout time.Duration // for a member to respond; DefaultTimeout if zero
}

// Outcome is what a successful skip did.
type Outcome string

// The outcomes.
const (
	DeadLettered = Outcome(source.SkipDeadLettered)
	Discarded    = Outcome(source.SkipDiscarded) // the listener writes no dead letters
	Dequeued     = Outcome("dequeued")           // a member has settled its delay queue entry, which was marked as skipped
	Marked       = Outcome("marked")             // its entry is marked, and a member dead-letters it when it reads that
)

// SkipResult is the result of a successful skip.
type SkipResult struct {
	Group   string          `json:"group"`
	Record  record.Position `json:"record"`
	Outcome Outcome         `json:"outcome"`
	Host    string          `json:"host,omitempty"` // of the member that had the record
}

// String describes the result in a sentence.
func (r SkipResult) String() string {
	switch r.Outcome {
	case DeadLettered:
		return fmt.Sprintf("The member of group %q on %s has dead-lettered %v.", r.Group, r.Host, r.Record)
	case Discarded:
		return fmt.Sprintf("The member of group %q on %s has discarded %v, since its listener writes no dead letters.", r.Group, r.Host, r.Record)
	case Dequeued:
		return fmt.Sprintf("Group %q has taken %v from its delay queue and dead-lettered it, unless its listener discards failed records.", r.Group, r.Record)
	}
	return fmt.Sprintf("%v is marked as skipped in the delay queue of group %q. A member dead-letters it when it reads the queue.", r.Record, r.Group)
}

// Skip connects with opts, has the group dead-letter the record, and waits for the
// result. It reaches a record that a member has through the control topic, which it
// creates, and one that waits in the delay queue through its entry.
func Skip(ctx context.Context, request SkipRequest, opts ...kgo.Opt) (SkipResult, error) {
	request.Timeout = cmp.Or(request.Timeout, DefaultTimeout)
	client, err := groups.Connect(ctx, opts...)
	if err != nil {
		return SkipResult{}, err
	}
	defer client.Close()
	group, err := client.Describe(ctx, request.Group)
	if group == nil {
		return SkipResult{}, err
	}
	publisher := producer.NewPublisher(nil, opts...)
	defer publisher.Close()
	s := &skipper{
		request: request, requestID: uuid.NewString(), client: client.Kafka, group: group, publisher: publisher,
		topic: control.NewTopic(request.Group, kafka.NewRouter(client.Kafka), kafka.Decompressor(client.Kafka), publisher),
	}
	outcome, err := s.skipRecord(ctx)
	if err != nil {
		return SkipResult{}, fmt.Errorf("skipping %v in group %q: %w", request.Record, request.Group, err)
	}
	return SkipResult{Group: request.Group, Record: request.Record, Outcome: outcome, Host: s.response.Host}, nil
}

// skipper is one call of Skip, whose goroutine owns it.
type skipper struct {
	request   SkipRequest
	requestID string
	client    *kgo.Client
	group     *groups.Group // as of the start
	publisher source.Publisher
	topic     *control.Topic

	response           control.Message // the latest result; its Outcome is empty before the first
	deadline           time.Time
	sendAt, scanAt     time.Time
	isQueued, isMarked bool // as of the last checkQueue: the record has an entry; it has had a marked one
}

func (s *skipper) skipRecord(ctx context.Context) (Outcome, error) {
	if s.group.Type != groups.Share && s.group.Type != groups.Consumer {
		return "", fmt.Errorf("it is a %s group: only share groups and consumer groups can skip a record", s.group.Type)
	}
	isStopped := s.group.Members != nil && len(s.group.Members) == 0
	if err := s.checkQueue(ctx, isStopped, isStopped); err != nil {
		return "", err
	}
	if isStopped && s.isMarked {
		return Marked, nil
	}
	if isStopped && !s.isReported(ctx) { // a listener with fixed partitions is no member
		return "", fmt.Errorf("%w, since the group has no members: start it, or move its offsets with a reset", ErrNotHeld)
	}
	for s.deadline = time.Now().Add(s.request.Timeout); time.Now().Before(s.deadline); {
		if outcome, err := s.pollOnce(ctx); outcome != "" || err != nil {
			return outcome, err
		}
		if !retry.Sleep(ctx, pollInterval) {
			return "", ctx.Err()
		}
	}
	if !s.isQueued && s.response.Outcome == "" {
		if err := s.checkQueue(ctx, false, true); err != nil {
			return "", err
		}
	}
	if s.isMarked && s.response.Outcome == "" {
		return Marked, nil
	}
	return "", s.explainTimeout()
}

func (s *skipper) isReported(ctx context.Context) bool {
	records, _ := readReports(ctx, s.client, s.request.Group)
	return slices.ContainsFunc(records, func(r Record) bool { return r.Position == s.request.Record })
}

// pollOnce returns no outcome while the skip is in progress.
func (s *skipper) pollOnce(ctx context.Context) (Outcome, error) {
	if s.response.Outcome != source.SkipStarted && !time.Now().Before(s.scanAt) {
		if err := s.checkQueue(ctx, false, false); err != nil {
			return "", err
		}
	}
	if s.isMarked && !s.isQueued {
		return Dequeued, nil
	}
	if s.isMarked && s.sendAt.IsZero() {
		return "", nil // no request is needed, nor the control topic
	}
	if err := s.exchangeMessages(ctx); err != nil {
		return "", err
	}
	switch s.response.Outcome {
	case source.SkipDeadLettered, source.SkipDiscarded:
		return Outcome(s.response.Outcome), nil
	case source.SkipBlocked:
		return "", fmt.Errorf("it waits behind an earlier record of its partition or key in the member on %s: skip that record instead", s.response.Host)
	case source.SkipInterrupted:
		return "", fmt.Errorf("the member on %s lost the record before its dead letter was confirmed: try again", s.response.Host)
	}
	return "", nil
}

// exchangeMessages reads the results, and repeats the request until a member has started
// on it: a member ignores the requests from before its previous poll.
func (s *skipper) exchangeMessages(ctx context.Context) error {
	messages, err := s.topic.ReadNew(ctx)
	if errors.Is(err, control.ErrMissing) {
		return s.topic.Create(ctx)
	}
	if err != nil {
		return keepPermanent(err)
	}
	for _, message := range messages {
		if message.Type == control.TypeResult && message.ID == s.requestID {
			s.response = message
			if deadline := time.Now().Add(resultTimeout); message.Outcome == source.SkipStarted && deadline.After(s.deadline) {
				s.deadline = deadline
			}
		}
	}
	if outcome := s.response.Outcome; outcome != "" && outcome != source.SkipWriting || time.Now().Before(s.sendAt) {
		return nil
	}
	s.sendAt = time.Now().Add(resendInterval)
	return keepPermanent(s.topic.Write(ctx, control.Message{Type: control.TypeSkip, ID: s.requestID, Record: &s.request.Record}))
}

// keepPermanent drops the errors that a new topic or a new leader causes.
func keepPermanent(err error) error {
	if kerr.IsRetriable(err) || errors.Is(err, source.ErrTopicMissing) {
		return nil
	}
	return err
}

// checkQueue marks the record's entry as skipped if no member can have it: it is not
// due, or the group is stopped. Only with isExhaustive may it read the whole queue.
func (s *skipper) checkQueue(ctx context.Context, isStopped, isExhaustive bool) error {
	startTime, filter := time.Now(), delayed.SelectRecord(s.request.Record)
	filter.ReadsLikelyPartitionsOnly = !isExhaustive
	s.isQueued = false
	for entry, err := range delayed.Scan(ctx, s.client, s.request.Group, filter) {
		if err != nil {
			if ignoreAbsence(err) != nil {
				return err
			}
			break
		}
		if entry.Err != nil {
			continue
		}
		s.isQueued, s.isMarked = true, entry.Reason == source.Skipped
		if !s.isMarked && !entry.IsRunning(startTime) && (isStopped || time.Until(entry.Due) > queueScanInterval) {
			if err := delayed.MarkSkipped(ctx, s.client, s.publisher, s.request.Group, entry); err != nil {
				return err
			}
			s.isMarked = true
		}
		break
	}
	s.scanAt = time.Now().Add(max(queueScanInterval, 2*time.Since(startTime)))
	if s.isMarked {
		s.scanAt = time.Now().Add(2 * time.Since(startTime))
	}
	return nil
}

func (s *skipper) explainTimeout() error {
	switch s.response.Outcome {
	case source.SkipStarted:
		return fmt.Errorf("the member on %s has started, but has not confirmed the dead letter: see its log", s.response.Host)
	case source.SkipWriting:
		return fmt.Errorf("the member on %s is waiting for a write for it, such as its dead letter: see that member's problems", s.response.Host)
	}
	position := s.request.Record
	index := slices.IndexFunc(s.group.Partitions, func(p groups.Partition) bool { return p.Topic == position.Topic && p.Partition == position.Partition })
	var p groups.Partition
	if index >= 0 {
		p = s.group.Partitions[index]
	}
	switch {
	case s.isQueued:
	case index < 0:
		return fmt.Errorf("%w: the group has no offset in that partition", ErrNotHeld)
	case p.End != nil && position.Offset >= *p.End:
		return fmt.Errorf("%w: the partition ends at offset %d", ErrNotHeld, *p.End)
	case p.Offset != nil && position.Offset < *p.Offset, p.Lag != nil && *p.Lag == 0: // a share group's stored offset can lag
		return fmt.Errorf("%w: it is settled in its partition", ErrNotHeld)
	}
	return fmt.Errorf("%w, or none has responded within %v. A member responds once a record has been unsettled for 10 seconds, "+
		"if its release can skip and it has Read and Write on the topic %q", ErrNotHeld, s.request.Timeout, control.NameTopic(s.request.Group))
}

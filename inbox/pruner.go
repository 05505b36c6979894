package inbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/dispatch"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/sqldialect"
)

const (
	maxClaimInterval = time.Minute // between a member's checks whether a round is due
	statementTimeout = time.Minute
	sweepPageSize    = 5000

	// A sweep reads every mark, since an index by time would slow down every transaction. The
	// next one waits for sweepDelayPerMark, but at most for a fraction of the marks' lifetime.
	sweepDelayPerMark    = 100 * time.Microsecond
	minSweepsPerLifetime = 8
)

// pruner deletes the marks of one listener's topics. In each interval, one member
// of the group claims a round for a topic, in which it
//
//  1. lists the topic's offsets;
//  2. refreshes the marks of records that have a copy in a retry, dead-letter or delay topic;
//  3. stores a snapshot of the offsets;
//  4. deletes the marks that are older than a snapshot that retention has passed, if a sweep is due.
//
// A round that fails deletes nothing. Rounds that overlap are harmless, since each
// snapshot is true by itself.
type pruner struct {
	config           *dispatch.Config
	settings         settings
	schema           *schema
	identifier       *identifier
	executeStatement sqldialect.Executor
	ensureTables     func(context.Context) error

	mu   sync.Mutex // guards stop, since the event loops of two runs may overlap
	stop func()     // ends the loop and waits for it; nil if it is not running
}

// observeEvent runs the loop from the start of the container until it stops.
func (p *pruner) observeEvent(e monitor.Event) {
	if e.Kind != monitor.Started && e.Kind != monitor.Stopped {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stop != nil {
		p.stop()
		p.stop = nil
	}
	if e.Kind == monitor.Started {
		ctx, cancel := context.WithCancel(context.Background())
		var loop sync.WaitGroup
		loop.Go(func() { p.runPruneLoop(ctx) })
		p.stop = func() {
			cancel()
			loop.Wait()
		}
	}
}

func (p *pruner) runPruneLoop(ctx context.Context) {
	for retry.Sleep(ctx, min(p.settings.pruneInterval, maxClaimInterval)) {
		for _, topic := range p.identifier.listTopics() {
			if err := p.pruneTopic(ctx, topic); err != nil && ctx.Err() == nil {
				p.config.Wiring.Logger.Warn("cannot prune the inbox", zap.String("topic", topic), zap.Error(err))
			}
		}
	}
}

// execute runs a statement with a timeout.
func (p *pruner) execute(ctx context.Context, readRow func(sqldialect.Row) error, text string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	return p.executeStatement(ctx, sqldialect.Statement{Text: text, Args: args, ReadRow: readRow})
}

// pruneTopic runs a round for topic, if one is due.
func (p *pruner) pruneTopic(ctx context.Context, topic string) error {
	if err := p.ensureTables(ctx); err != nil {
		return err
	}
	var storedHistory string
	var sweepAt, now int64
	err := p.execute(ctx, sqldialect.ScanInto(&storedHistory, &sweepAt, &now), p.schema.claimPruning, p.identifier.group, topic, p.settings.pruneInterval.Milliseconds())
	if err != nil || now == 0 {
		return err
	}
	before, historyErr := p.advanceHistory(ctx, topic, storedHistory, now)
	if p.settings.maxAge > 0 {
		oldest := now - p.settings.maxAge.Milliseconds()
		before = cutoffs{max(before.byPosition, oldest), max(before.byMessageID, oldest)}
	}
	if now < sweepAt || before.byPosition <= 0 {
		return historyErr
	}
	return errors.Join(historyErr, p.sweepTopic(ctx, topic, before, now))
}

// sweepTopic does the last step of a round that began at now, and schedules the next sweep.
func (p *pruner) sweepTopic(ctx context.Context, topic string, before cutoffs, now int64) error {
	scopes := p.identifier.loadScopes(topic)
	positionCount, positionErr := p.deleteMarks(ctx, scopes.byPosition, before.byPosition)
	messageIDCount, messageIDErr := p.deleteMarks(ctx, scopes.byMessageID, before.byMessageID)
	if err := errors.Join(positionErr, messageIDErr); err != nil {
		return fmt.Errorf("deleting marks: %w", err)
	}
	delay := time.Duration(positionCount+messageIDCount) * sweepDelayPerMark
	sweepAt := now + min(delay.Milliseconds(), (now-before.byPosition)/minSweepsPerLifetime)
	return p.execute(ctx, nil, p.schema.scheduleSweep, sweepAt, p.identifier.group, topic)
}

// advanceHistory does the first three steps of a round. After an error the cutoffs are zero.
func (p *pruner) advanceHistory(ctx context.Context, topic, storedHistory string, now int64) (cutoffs, error) {
	var h history
	if err := json.Unmarshal([]byte(storedHistory), &h); err != nil {
		return cutoffs{}, fmt.Errorf("the stored history is not in format %d: %w", formatVersion, err)
	}
	if p.config.Wiring.ConnectInspector == nil {
		return cutoffs{}, nil
	}
	inspector, err := p.config.Wiring.ConnectInspector(ctx)
	if err != nil {
		return cutoffs{}, err
	}
	defer inspector.Close()
	reader, ok := inspector.(source.LogReader)
	if !ok {
		return cutoffs{}, errors.New("the source cannot read topics")
	}
	bounds, err := reader.DescribeLog(ctx, topic)
	if err != nil {
		return cutoffs{}, err
	}
	scansTopic := h.needsTopicScan(bounds)
	scan := &copyScan{pruner: p, reader: reader, topic: topic, pendingKeys: map[int64][]string{}, parts: partAssembler{}}
	if err := scan.refreshHeldMarks(ctx, scansTopic, bounds.TopicID); err != nil {
		return cutoffs{}, err
	}
	encoded, err := json.Marshal(h.addSnapshot(now, bounds, scansTopic))
	if err == nil {
		err = p.execute(ctx, nil, p.schema.storeHistory, string(encoded), p.identifier.group, topic)
	}
	if err != nil {
		return cutoffs{}, fmt.Errorf("storing the history: %w", err)
	}
	return h.computeCutoffs(), nil
}

// deleteMarks deletes the marks of scope that were last written before cutoff, in short
// transactions. It returns the number of marks that it has read.
func (p *pruner) deleteMarks(ctx context.Context, scope, cutoff int64) (readCount int, err error) {
	var lastKey string
	for pageSize := sweepPageSize; cutoff > 0 && pageSize == sweepPageSize && err == nil; readCount += pageSize {
		previousKey := lastKey
		err = p.execute(ctx, sqldialect.ScanInto(&pageSize, &lastKey), p.schema.findPageEnd, scope, previousKey, sweepPageSize)
		if err == nil && pageSize > 0 {
			err = p.execute(ctx, nil, p.schema.deleteExpired, scope, previousKey, lastKey, cutoff)
		}
	}
	return readCount, err
}

package consumer

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
)

// minRefreshInterval limits the rate of refreshes after invalidations.
const minRefreshInterval = 50 * time.Millisecond

// metadataRefresher is the goroutine that keeps the metadata, the subscription
// and the partitions' positions up to date.
type metadataRefresher struct {
	*environment
	metadata        *metadataCache
	assignment      *assignment
	fetchers        *fetcherPool
	lifecycle       *partitionLifecycle
	initializer     *offsetInitializer
	lag             *lagMonitor
	onTopicsChanged func(topicMetadata)
}

func (r *metadataRefresher) runMetadataLoop() {
	r.applyMetadata(r.metadata.initial)
	if len(r.metadata.initial.topics) > 0 {
		r.onTopicsChanged(r.metadata.initial)
	}
	refreshedAt := time.Now()
	for failureCount := 0; ; {
		interval := r.config.RefreshInterval
		if len(r.metadata.loadCurrent().missing) > 0 && r.config.pattern == nil {
			interval = min(interval, time.Second)
		}
		isStale := r.metadata.takeStaleFlag() || failureCount > 0
		isExpired := time.Since(refreshedAt) >= interval
		shouldReport := failureCount >= failureReportThreshold

		var err error
		if isStale || isExpired {
			retry.Sleep(r.fetchCtx, time.Until(refreshedAt.Add(min(interval, minRefreshInterval))))
			err = r.refreshMetadata()
			if err == nil && isExpired {
				r.lag.refreshLogEnds()
			}
			refreshedAt = time.Now()
			if r.fetchCtx.Err() == nil && (err == nil || shouldReport || errors.Is(err, context.DeadlineExceeded)) {
				r.reportProblem(monitor.BrokerUnreachable, "", kafka.ClassifyError(err))
			}
		}
		delay := time.Until(refreshedAt.Add(interval))
		isComplete := r.initializer.updatePositions(shouldReport)
		if isComplete && err == nil {
			failureCount = 0
		} else {
			failureCount++
			delay = retry.Backoff(failureCount)
		}
		if !r.metadata.wakeRefresher.waitWithTimeout(r.fetchCtx, delay) {
			return
		}
	}
}

func (r *metadataRefresher) refreshMetadata() error {
	metadata, err := r.metadata.fetchMetadata(r.fetchCtx)
	if err != nil {
		return err
	}
	previous := r.applyMetadata(metadata)
	if !maps.Equal(previous.topics, metadata.topics) {
		r.onTopicsChanged(metadata)
	}
	return nil
}

// applyMetadata caches metadata, reports missing topics and restarts the
// partitions of recreated ones. It returns the metadata that it replaces.
func (r *metadataRefresher) applyMetadata(metadata topicMetadata) topicMetadata {
	var recreated []*partition
	r.mu.Lock()
	previous := r.metadata.replaceCurrent(metadata)
	for _, p := range r.assignment.partitions {
		switch {
		case !p.isInitialized:
		case metadata.isTopicRecreated(p):
			recreated = append(recreated, p)
		case p.topicID == noTopicID:
			p.topicID = metadata.topics[p.Topic].ID
		}
	}
	r.fetchers.startFetchers()
	r.mu.Unlock()

	for subject := range previous.missing {
		if metadata.missing[subject] == nil {
			r.reportProblem(monitor.TopicMissing, subject, nil)
		}
	}
	for subject, err := range metadata.missing {
		r.reportProblem(monitor.TopicMissing, subject, err)
	}
	for _, p := range recreated {
		next := newPartition(p.TopicPartition)
		next.isRecreated = true
		r.lifecycle.recoverPartition(p, next, errors.New("the topic was deleted and created again"))
	}
	return previous
}

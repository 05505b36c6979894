package browse

import (
	"slices"
	"time"
)

const publishInterval = 200 * time.Millisecond

// Progress is how many of a scan's offsets have been read.
type Progress struct{ ReadCount, TotalCount int64 }

// PublishTimer spaces the partial results of a scan. Its zero value is due at once.
type PublishTimer struct{ nextTime time.Time }

// IsDue reports whether to publish now, and if so starts the next interval.
func (t *PublishTimer) IsDue() bool {
	if time.Until(t.nextTime) > 0 {
		return false
	}
	t.nextTime = time.Now().Add(publishInterval)
	return true
}

// TopList keeps the first Limit of the added items in the order of Compare, in
// memory for twice as many. One goroutine at a time may use it.
type TopList[T any] struct {
	Limit   int
	Compare func(a, b T) int
	items   []T
}

// Add adds items.
func (l *TopList[T]) Add(items ...T) {
	l.items = append(l.items, items...)
	if len(l.items) >= 2*l.Limit {
		l.truncate()
	}
}

// CopyItems returns the kept items in order.
func (l *TopList[T]) CopyItems() []T {
	l.truncate()
	return slices.Clone(l.items)
}

func (l *TopList[T]) truncate() {
	slices.SortFunc(l.items, l.Compare)
	l.items = slices.Delete(l.items, min(len(l.items), l.Limit), len(l.items))
}

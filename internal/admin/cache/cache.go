// Package cache shares slow reads among viewers. A load runs in the background, at
// most once per interval however many viewers ask, and can publish partial results.
//
//	topics := cache.New[string, []string](scope, cache.Options{Interval: 3 * time.Second, Retention: time.Minute, MaxEntries: 8})
//	result := topics.Get(ctx, "all", loadTopics) // returns by the deadline of ctx
package cache

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// abandonTimeout is how long a load continues after the last Get of its key.
	abandonTimeout = 10 * time.Second

	maxConcurrentLoads = 4 // of one cache

	pauseFactor = 4 // see Options.MaxPause
)

// ErrClosed is the error of work that is requested after [Scope.Close].
var ErrClosed = errors.New("the console is closed")

// Options are the bounds of a cache.
type Options struct {
	// Interval divides time into slots, in each of which a key is loaded at most once.
	Interval   time.Duration
	Retention  time.Duration // how long an entry is kept after its last Get
	MaxEntries int           // exceeded only by entries for which a Get is waiting

	// A successful load is followed by a pause of pauseFactor times its duration, up to MaxPause.
	MaxPause time.Duration
}

// Loader computes a value. previous is the last value, partial or complete, or the
// zero value. Values are shared, so neither previous nor a value that was passed to
// publish or returned may be changed. publish is ignored once a complete value exists.
type Loader[V any] func(ctx context.Context, previous V, publish func(partial V)) (V, error)

// Status describes the value in a [Result].
type Status struct {
	HasValue     bool
	LoadedAt     time.Time // zero until a load has completed
	LoadingSince time.Time // zero unless a load is running
	Err          error     // of the last load; an earlier value is kept
}

// IsComplete reports whether the value is the result of a whole load.
func (s Status) IsComplete() bool { return !s.LoadedAt.IsZero() }

// Result is the state of one key.
type Result[V any] struct {
	Value V
	Status
}

// Unwrap returns the value of a Get whose ctx has no short deadline, or why there is no current one.
func (r Result[V]) Unwrap(ctx context.Context) (V, error) {
	if err := ctx.Err(); err != nil {
		return r.Value, err
	}
	return r.Value, r.Err
}

// Cache holds the results of loads by key. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	scope     *Scope
	options   Options
	loadSlots chan struct{}

	mu      sync.Mutex // guards entries and their fields
	entries map[K]*entry[V]
}

type entry[V any] struct {
	result      Result[V]
	expiresAt   time.Time
	usedAt      time.Time
	waiterCount int
	idleTimer   *time.Timer
	load        *runningLoad // nil if there is none
}

type runningLoad struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// New returns an empty cache whose loads run in scope.
func New[K comparable, V any](scope *Scope, options Options) *Cache[K, V] {
	return &Cache[K, V]{scope: scope, options: options, loadSlots: make(chan struct{}, maxConcurrentLoads), entries: map[K]*entry[V]{}}
}

// Get starts load unless key has a current value or a running load. It waits until
// the load or ctx ends, and returns what there is then. The load outlives ctx.
func (c *Cache[K, V]) Get(ctx context.Context, key K, load Loader[V]) Result[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		e := c.findEntryLocked(key)
		if e.load == nil && !time.Now().Before(e.expiresAt) {
			c.startLoadLocked(e, load)
		}
		if running := e.load; running != nil {
			e.waiterCount++
			c.mu.Unlock()
			select {
			case <-running.done:
			case <-ctx.Done():
			}
			c.mu.Lock()
			e.waiterCount--
		}
		e.usedAt = time.Now()
		if ctx.Err() != nil || !e.expiresAt.IsZero() { // otherwise the load was cancelled
			return e.result
		}
	}
}

// Expire makes the next Get of every key load again, and cancels the running loads,
// which may have read the state before a change. The values are kept.
func (c *Cache[K, V]) Expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		e.cancelLoad()
	}
}

// Clear is Expire that also discards the values.
func (c *Cache[K, V]) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.entries {
		c.removeLocked(key)
	}
}

func (c *Cache[K, V]) findEntryLocked(key K) *entry[V] {
	if e := c.entries[key]; e != nil {
		return e
	}
	for len(c.entries) >= c.options.MaxEntries && c.evictOldestLocked() {
	}
	e := new(entry[V])
	e.idleTimer = time.AfterFunc(abandonTimeout, func() { c.checkIdleEntry(key, e) })
	c.entries[key] = e
	return e
}

func (c *Cache[K, V]) evictOldestLocked() (hasEvicted bool) {
	var oldestKey K
	var oldest *entry[V]
	for key, e := range c.entries {
		if e.waiterCount == 0 && (oldest == nil || e.usedAt.Before(oldest.usedAt)) {
			oldestKey, oldest = key, e
		}
	}
	if oldest != nil {
		c.removeLocked(oldestKey)
	}
	return oldest != nil
}

func (c *Cache[K, V]) removeLocked(key K) {
	c.entries[key].cancelLoad()
	c.entries[key].idleTimer.Stop()
	delete(c.entries, key)
}

// checkIdleEntry cancels the load of an entry that no viewer asks for, and later removes the entry.
func (c *Cache[K, V]) checkIdleEntry(key K, e *entry[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[key] != e {
		return
	}
	idleTime := time.Since(e.usedAt)
	if e.waiterCount > 0 {
		idleTime = 0
	}
	if idleTime >= c.options.Retention || c.scope.ctx.Err() != nil {
		c.removeLocked(key)
		return
	}
	if idleTime >= abandonTimeout && e.load != nil {
		e.cancelLoad()
	}
	e.idleTimer.Reset(abandonTimeout / 2)
}

func (e *entry[V]) cancelLoad() {
	if e.load != nil {
		e.load.cancel()
	}
	e.load, e.expiresAt, e.result.LoadingSince = nil, time.Time{}, time.Time{}
}

func (c *Cache[K, V]) startLoadLocked(e *entry[V], load Loader[V]) {
	running, previous, startTime := &runningLoad{done: make(chan struct{})}, e.result.Value, time.Now()
	publish := func(partial V) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if e.load == running && !e.result.IsComplete() {
			e.result.Value, e.result.HasValue, e.result.Err = partial, true, nil
		}
	}
	var err error
	running.cancel, err = c.scope.Go(func(ctx context.Context) {
		defer close(running.done)
		value, err := c.runLoad(ctx, load, previous, publish)
		c.mu.Lock()
		defer c.mu.Unlock()
		if e.load == running {
			e.finishLoad(value, err, c.options)
		}
	})
	e.load, e.result.LoadingSince = running, startTime
	if err != nil {
		e.finishLoad(previous, err, c.options)
	}
}

func (c *Cache[K, V]) runLoad(ctx context.Context, load Loader[V], previous V, publish func(V)) (V, error) {
	select {
	case c.loadSlots <- struct{}{}:
		defer func() { <-c.loadSlots }()
		return load(ctx, previous, publish)
	case <-ctx.Done():
		return previous, ctx.Err()
	}
}

func (e *entry[V]) finishLoad(value V, err error, options Options) {
	now, startTime := time.Now(), e.result.LoadingSince
	e.load, e.result.LoadingSince, e.result.Err = nil, time.Time{}, err
	e.expiresAt = startTime.Add(options.Interval - startTime.Sub(startTime.Truncate(options.Interval)))
	if err != nil {
		return
	}
	e.result.Value, e.result.HasValue, e.result.LoadedAt = value, true, now
	if pauseEnd := now.Add(min(pauseFactor*now.Sub(startTime), options.MaxPause)); pauseEnd.After(e.expiresAt) {
		e.expiresAt = pauseEnd
	}
}

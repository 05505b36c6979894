package registry

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hark-go/hark/ack"
)

const (
	loadTimeout = 15 * time.Second
	failureTTL  = 500 * time.Millisecond // so that a batch sends one request, not one for each record
)

// cache loads each value once, and caches a failure for failureTTL. It is safe for
// concurrent use, and the zero value is ready for use.
type cache[K comparable, V any] struct {
	entries sync.Map // K to *cacheEntry[V]

	// loaded has the values of the successful entries, for lookups that allocate
	// nothing. The map is replaced under loadedMu, and never changed.
	loaded   atomic.Pointer[map[K]V]
	loadedMu sync.Mutex

	latest atomic.Pointer[loadedValue[K, V]] // the last one loaded; comparing its key costs less than hashing
}

type loadedValue[K, V any] struct {
	key   K
	value V
}

// findLoaded returns the value for key, if it has been loaded.
func (c *cache[K, V]) findLoaded(key K) (value V, isLoaded bool) {
	if latest := c.latest.Load(); latest != nil && latest.key == key {
		return latest.value, true
	}
	if loaded := c.loaded.Load(); loaded != nil {
		value, isLoaded = (*loaded)[key]
	}
	return value, isLoaded
}

func (c *cache[K, V]) addLoaded(key K, value V) {
	c.loadedMu.Lock()
	defer c.loadedMu.Unlock()
	loaded := map[K]V{}
	if previous := c.loaded.Load(); previous != nil {
		loaded = maps.Clone(*previous)
	}
	loaded[key] = value
	c.loaded.Store(&loaded)
	c.latest.Store(&loadedValue[K, V]{key, value})
}

// cacheEntry is owned by its loading goroutine until ready is closed, and then
// immutable.
type cacheEntry[V any] struct {
	ready chan struct{}
	value V
	err   error
}

// getOrLoad returns the value for key. load continues after ctx ends, for up to
// loadTimeout, because other callers may be waiting for it.
func (c *cache[K, V]) getOrLoad(ctx context.Context, key K, load func(context.Context) (V, error)) (V, error) {
	found, _ := c.entries.Load(key)
	e, ok := found.(*cacheEntry[V])
	if !ok {
		e = c.startLoad(ctx, key, load)
	}
	select {
	case <-e.ready:
		return e.value, e.err
	default:
	}
	select {
	case <-e.ready:
		return e.value, e.err
	case <-ctx.Done():
		var zero V
		return zero, ack.Outage(fmt.Errorf("waiting for the schema registry: %w", context.Cause(ctx)))
	}
}

func (c *cache[K, V]) startLoad(ctx context.Context, key K, load func(context.Context) (V, error)) *cacheEntry[V] {
	e := &cacheEntry[V]{ready: make(chan struct{})}
	if other, raced := c.entries.LoadOrStore(key, e); raced {
		return other.(*cacheEntry[V])
	}
	go func() {
		defer close(e.ready)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loadTimeout)
		defer cancel()
		e.value, e.err = load(ctx)
		if e.err != nil {
			time.AfterFunc(failureTTL, func() { c.entries.Delete(key) })
			return
		}
		c.addLoaded(key, e.value)
	}()
	return e
}

package cache

import (
	"context"
	"sync"
)

// Scope owns background goroutines. It is safe for concurrent use.
type Scope struct {
	ctx        context.Context
	cancel     context.CancelFunc
	mu         sync.Mutex // orders Go before Close
	goroutines sync.WaitGroup
}

// NewScope returns a scope that the caller must close.
func NewScope() *Scope {
	ctx, cancel := context.WithCancel(context.Background())
	return &Scope{ctx: ctx, cancel: cancel}
}

// Go calls run on a new goroutine, with a context that ends at Close or at a call
// of cancel. It returns [ErrClosed] after Close.
func (s *Scope) Go(run func(context.Context)) (cancel context.CancelFunc, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, ErrClosed
	}
	ctx, cancel := context.WithCancel(s.ctx)
	s.goroutines.Go(func() {
		defer cancel()
		run(ctx)
	})
	return cancel, nil
}

// Close cancels the goroutines and waits for them.
func (s *Scope) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.goroutines.Wait()
}

package health

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hark-go/hark/listener"
)

// statusTimeout bounds the wait for Container.Status, which takes the container's
// mutex.
const statusTimeout = 5 * time.Second

var errNoStatus = errors.New("the container did not return its status within the timeout")

// statusCollector calls Container.Status with a timeout. A call that never returns
// blocks one goroutine, regardless of the number of probes. mu guards pending.
type statusCollector struct {
	mu      sync.Mutex
	pending map[*listener.Container]*statusRequest
}

// statusRequest is one call of Status. Its goroutine owns status until done is closed.
type statusRequest struct {
	done   chan struct{}
	status listener.Status
}

// collectStatuses returns each container's Status, or after the timeout one with
// causeUnresponsive.
func (s *statusCollector) collectStatuses(ctx context.Context, containers []*listener.Container) []listener.Status {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	requests := make([]*statusRequest, len(containers))
	for i, c := range containers {
		requests[i] = s.requestStatus(c)
	}
	statuses := make([]listener.Status, len(containers))
	for i, request := range requests {
		select {
		case <-request.done:
		case <-ctx.Done():
		}
		select {
		case <-request.done:
			statuses[i] = request.status
		default:
			statuses[i] = listener.Status{Name: containers[i].Name(), Problems: []listener.Problem{{Cause: causeUnresponsive, Err: errNoStatus}}}
		}
	}
	return statuses
}

func (s *statusCollector) requestStatus(c *listener.Container) *statusRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	if request := s.pending[c]; request != nil {
		return request
	}
	if s.pending == nil {
		s.pending = map[*listener.Container]*statusRequest{}
	}
	request := &statusRequest{done: make(chan struct{})}
	s.pending[c] = request
	go func() {
		request.status = c.Status()
		s.mu.Lock()
		delete(s.pending, c)
		s.mu.Unlock()
		close(request.done)
	}()
	return request
}

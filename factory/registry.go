package factory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hark-go/hark/listener"
)

// ErrNoListener is returned for a name that a [Registry] does not have.
var ErrNoListener = errors.New("no such listener")

// Registry runs a set of listeners, and controls each by name. It is safe for
// concurrent use.
type Registry struct {
	cluster  Config
	settings []Setting

	mu      sync.Mutex // guards the fields below and everything that they point to, except the containers
	entries []*registryEntry
	group   *runGroup // nil outside Run
}

type registryEntry struct {
	container *listener.Container
	enabled   bool          // whether Registry.Run starts it
	run       *containerRun // nil while the container is stopped
}

// NewRegistry returns a registry with no listeners yet. settings apply to those
// that [Registry.Register] builds.
func NewRegistry(cluster Config, settings ...Setting) *Registry {
	return &Registry{cluster: cluster.withSocketPool(), settings: slices.Clone(settings)}
}

// Run runs the listeners until ctx is cancelled, drains them concurrently, and returns
// nil. If one fails to start or stops with an error, Run stops the others and returns
// that error. The exception is a start failure that [Registry.Start], Add or Register
// returns to its caller, which leaves the others running. Run may be called again
// after it returns.
func (r *Registry) Run(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.group != nil {
		return fmt.Errorf("registry: %w", listener.ErrRunning)
	}
	r.group = newRunGroup(ctx, &r.mu)
	for _, e := range r.entries {
		if e.enabled {
			r.launchLocked(e)
		}
	}
	err := r.group.waitLocked()
	r.group = nil
	return err
}

// launchLocked starts e and sets e.run, unless the registry is stopped or stopping.
func (r *Registry) launchLocked(e *registryEntry) {
	if r.group != nil {
		e.run = r.group.startLocked(e.container.Run, func() { e.run = nil })
	}
}

// Container returns the listener with this name, or nil.
func (r *Registry) Container(name string) *listener.Container {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e, err := r.findLocked(name); err == nil {
		return e.container
	}
	return nil
}

// Containers returns the listeners in the order of their registration.
func (r *Registry) Containers() []*listener.Container {
	r.mu.Lock()
	defer r.mu.Unlock()
	containers := make([]*listener.Container, len(r.entries))
	for i, e := range r.entries {
		containers[i] = e.container
	}
	return containers
}

func (r *Registry) findLocked(name string) (*registryEntry, error) {
	var names []string
	for _, e := range r.entries {
		if e.container.Name() == name {
			return e, nil
		}
		names = append(names, e.container.Name())
	}
	return nil, fmt.Errorf("%w: %q is not among the registered names %q", ErrNoListener, name, names)
}

// Start starts a stopped listener, and waits until it is running or has failed to
// start. ctx bounds only the wait. Outside Run it marks the listener to start with the
// registry.
func (r *Registry) Start(ctx context.Context, name string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	e, err := r.findLocked(name)
	if err != nil {
		return err
	}
	if run := e.run; run != nil && (run.ctx.Err() != nil || e.container.Status().State == listener.StateStopping) {
		if err := r.waitForRunLocked(ctx, run, func() bool { return false }); err != nil {
			return err
		}
		if !slices.Contains(r.entries, e) {
			return fmt.Errorf("%w: %q has been removed", ErrNoListener, name)
		}
	}
	e.enabled = true
	run := e.run
	if run == nil {
		r.launchLocked(e)
		run = e.run
		if run == nil {
			return nil
		}
		run.isAwaited = true
		defer func() { run.isAwaited = false }()
	}
	err = r.waitForRunLocked(ctx, run, func() bool {
		state := e.container.Status().State
		return state == listener.StateRunning || state == listener.StatePaused
	})
	if run.err != nil {
		e.enabled = false
		return run.err
	}
	return err
}

// waitForRunLocked releases r.mu until run has ended, isReady returns true or ctx
// ends. It polls, because a built container accepts no further event observer.
func (r *Registry) waitForRunLocked(ctx context.Context, run *containerRun, isReady func() bool) error {
	r.mu.Unlock()
	defer r.mu.Lock()
	for !isReady() {
		select {
		case <-run.done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// Stop drains one listener and waits until it has left its group. If ctx ends first,
// the drain continues. The listener stays stopped until [Registry.Start]. If ctx is
// the context of one of that listener's handlers, Stop does not wait, because the
// drain waits for the handler.
func (r *Registry) Stop(ctx context.Context, name string) error {
	return r.stopListener(ctx, name, false)
}

// Remove stops a listener as [Registry.Stop] does, and unregisters its name.
func (r *Registry) Remove(ctx context.Context, name string) error {
	return r.stopListener(ctx, name, true)
}

func (r *Registry) stopListener(ctx context.Context, name string, remove bool) error {
	r.mu.Lock()
	e, err := r.findLocked(name)
	if err != nil {
		r.mu.Unlock()
		return err
	}
	run := e.run
	e.enabled = false
	if remove {
		r.entries = slices.DeleteFunc(r.entries, func(other *registryEntry) bool { return other == e })
	}
	if run != nil {
		run.cancel() // under r.mu, so that a concurrent Start sees the cancellation
	}
	r.mu.Unlock()
	if run == nil || listener.FromContext(ctx) == e.container {
		return nil
	}
	select {
	case <-run.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Pause pauses one listener; see [listener.Container.Pause].
func (r *Registry) Pause(name string) error {
	return r.applyToContainer(name, (*listener.Container).Pause)
}

// Resume undoes Pause.
func (r *Registry) Resume(name string) error {
	return r.applyToContainer(name, (*listener.Container).Resume)
}

func (r *Registry) applyToContainer(name string, f func(*listener.Container)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	e, err := r.findLocked(name)
	if err == nil {
		f(e.container)
	}
	return err
}

// Add registers containers that a factory has built, and starts them as
// [Registry.Start] does. If any name is already registered, none is added. A container
// that fails to start is removed again, and its error is returned.
func (r *Registry) Add(ctx context.Context, containers ...*listener.Container) error {
	entries := make([]*registryEntry, len(containers))
	for i, c := range containers {
		if c == nil {
			return fmt.Errorf("%w: a container is nil", listener.ErrConfig)
		}
		entries[i] = &registryEntry{container: c, enabled: true}
	}
	return r.addEntries(ctx, entries)
}

// Register is Add for the fields of a struct; see the function [Register]. The
// registry's settings for all listeners apply first.
func (r *Registry) Register(ctx context.Context, listeners any, settings ...Setting) error {
	entries, err := buildListeners(r.cluster, listeners, slices.Concat(r.settings, settings))
	if err != nil {
		return err
	}
	return r.addEntries(ctx, entries)
}

func (r *Registry) addEntries(ctx context.Context, entries []*registryEntry) error {
	var validationErrors []error
	var starting []string
	r.mu.Lock()
	previousCount := len(r.entries)
	for _, e := range entries {
		name := e.container.Name()
		if _, err := r.findLocked(name); err == nil {
			validationErrors = append(validationErrors, fmt.Errorf("%w: the registry has a listener named %q already", listener.ErrConfig, name))
		}
		r.entries = append(r.entries, e)
		if e.enabled {
			starting = append(starting, name)
		}
	}
	if len(validationErrors) > 0 {
		r.entries, starting = r.entries[:previousCount], nil
	}
	r.mu.Unlock()

	failures := make([]error, len(starting))
	var starts sync.WaitGroup
	for i, name := range starting {
		starts.Go(func() {
			failures[i] = r.Start(ctx, name)
			if failures[i] != nil {
				_ = r.Remove(ctx, name) // the failed start is the error to report
			}
		})
	}
	starts.Wait()
	return errors.Join(append(validationErrors, failures...)...)
}

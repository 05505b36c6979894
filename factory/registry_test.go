package factory_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"testing"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// newTaggedStruct returns a struct with one handler, tagged for the fixture's group and topic.
func (s *fixture) newTaggedStruct(name, tags string, h listener.Handler) any {
	key := map[string]string{"share": "share", "consumer": "group"}[s.groupType]
	tag := reflect.StructTag(fmt.Sprintf("%s:%q topics:%q %s", key, s.group, s.topic, tags))
	v := reflect.New(reflect.StructOf([]reflect.StructField{{Name: name, Type: reflect.TypeOf(h), Tag: tag}}))
	v.Elem().Field(0).Set(reflect.ValueOf(h))
	return v.Interface()
}

func (s *fixture) registerHandler(name, tags string, h listener.Handler, settings ...factory.Setting) *factory.Registry {
	s.t.Helper()
	r, err := factory.Register(s.cluster, s.newTaggedStruct(name, tags, h), settings...)
	s.requireNoError(err)
	return r
}

// newSibling returns a fixture with a topic and a group of its own on the same cluster.
func (s *fixture) newSibling() *fixture {
	other := *s
	other.topic, other.group = s.NewTopic(1), s.NewGroup()
	return &other
}

func (s *fixture) requireNoError(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func assertState(t *testing.T, r *factory.Registry, name string, expected listener.State) {
	t.Helper()
	if actual := r.Container(name).Status().State; actual != expected {
		t.Fatalf("%s is %s, expected %s", name, actual, expected)
	}
}

func TestRegistryControlsListenersIndependently(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, a *fixture) {
		ctx, b, late := t.Context(), a.newSibling(), a.newSibling()
		r := a.registerHandler("A", "", acceptText, factory.Options(listener.Concurrency(3)))
		a.requireNoError(r.Register(ctx, b.newTaggedStruct("B", `autostart:"false"`, acceptText)))
		a.runInBackground(r.Run)
		a.sendValues("1")
		a.waitUntilSettled()
		assertState(t, r, "B", listener.StateStopped)
		if err := r.Run(ctx); !errors.Is(err, listener.ErrRunning) {
			t.Errorf("a second Run returned %v", err)
		}

		a.requireNoError(r.Start(ctx, "B"))
		assertState(t, r, "B", listener.StateRunning)
		a.requireNoError(r.Pause("A"))
		a.sendValues("2")
		b.sendValues("1")
		b.waitUntilSettled()
		if s := r.Container("A").Status(); s.State != listener.StatePaused || s.Totals.Accepted != 1 {
			t.Errorf("paused: %+v", s)
		}
		a.requireNoError(r.Resume("A"))
		a.waitUntilSettled()

		a.requireNoError(r.Stop(ctx, "A"))
		assertState(t, r, "A", listener.StateStopped)
		assertState(t, r, "B", listener.StateRunning)
		a.sendValues("3")
		a.requireNoError(r.Start(ctx, "A"))
		a.waitUntilSettled()

		assertConfigError(t, r.Register(ctx, late.newTaggedStruct("B", "", acceptText)), `named "B" already`)
		a.requireNoError(r.Remove(ctx, "B"))
		if err := r.Start(ctx, "B"); !errors.Is(err, factory.ErrNoListener) || r.Container("B") != nil {
			t.Errorf("a removed listener returned %v", err)
		}
		a.requireNoError(r.Register(ctx, late.newTaggedStruct("B", "", acceptText)))
		late.sendValues("1")
		late.waitUntilSettled()
		if r.Container("B").Status().Concurrency != 3 {
			t.Error("the common settings were not applied to a listener registered later")
		}
	})
}

// failingSource is a source that cannot be opened.
type failingSource struct{ source.Publisher }

func (failingSource) Info() source.Info { return source.Info{Group: "unstartable"} }
func (failingSource) Reopen()           {}
func (failingSource) Close()            {}
func (failingSource) Open(context.Context, source.Sink) (source.Feed, error) {
	return nil, listener.ErrAuthorization
}

func TestStartFailureEndsRunUnlessReturnedToCaller(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		unstartable, err := listener.New(source.Wiring{Source: failingSource{}, Publisher: failingSource{}, Logger: s.cluster.Logger}, acceptText)
		s.requireNoError(err)
		r := s.registerHandler("A", "", acceptText)
		s.requireNoError(r.Add(t.Context(), unstartable))
		if err := r.Run(t.Context()); !errors.Is(err, listener.ErrAuthorization) {
			t.Fatalf("Run returned %v", err)
		}
		assertState(t, r, "A", listener.StateStopped)

		s.requireNoError(r.Remove(t.Context(), "unstartable"))
		s.runInBackground(r.Run)
		s.sendValues("1")
		s.waitUntilSettled()
		if err := r.Add(t.Context(), unstartable); !errors.Is(err, listener.ErrAuthorization) || r.Container("unstartable") != nil {
			t.Errorf("Add returned %v", err)
		}
		s.sendValues("2")
		s.waitUntilSettled()
	})
}

func TestListenerFailureEndsRun(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		r, failing := s.registerHandler("A", "", acceptText), s.newSibling()
		result := make(chan error, 1)
		go func() { result <- r.Run(t.Context()) }()
		s.sendValues("1")
		s.waitUntilSettled()
		s.requireNoError(r.Register(t.Context(), failing.newTaggedStruct("B", `on-failure:"stop" attempts:"1"`, failText)))
		failing.sendValues("1")
		if err := kafkatest.ReceiveValue(t, "the end of Run", result); !errors.Is(err, errDownstream) {
			t.Errorf("Run returned %v", err)
		}
		assertState(t, r, "A", listener.StateStopped)
	})
}

func TestHandlerRemovesItsOwnListener(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		r, result := factory.NewRegistry(s.cluster), make(chan error, 1)
		s.requireNoError(r.Register(t.Context(), s.newTaggedStruct("A", "", listener.Func[string](func(ctx context.Context, _ *textRecord) error {
			result <- r.Remove(ctx, "A")
			return nil
		}))))
		s.sendValues("last")
		s.runInBackground(r.Run)
		s.requireNoError(kafkatest.ReceiveValue(t, "Remove", result))
		s.waitUntilSettled()
	})
}

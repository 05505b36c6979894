package factory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/listener"
)

// Register builds a listener for each handler field of a struct, configured by
// the field's tags, and returns them in a [Registry]. It makes no connection.
//
//	type Shop struct {
//		Resize listener.Func[Image] `share:"thumbnails" topics:"images" concurrency:"${WORKERS:64}"`
//		Post   listener.Func[Order] `group:"ledger" topics:"orders" order:"key"`
//	}
//	shop, err := factory.Register(cluster, Shop{Resize: resize, Post: post})
//
// listeners is a struct or a pointer to one. Exported nested structs are searched
// too, as are pointers to structs with tagged handlers, and other fields are
// ignored. A listener is named after its field unless it has a name tag.
// docs/registration.md lists the tags.
//
// The error wraps [listener.ErrConfig] and lists every validation error of every field.
func Register(cluster Config, listeners any, settings ...Setting) (*Registry, error) {
	cluster = cluster.withSocketPool()
	entries, err := buildListeners(cluster, listeners, settings)
	if err != nil {
		return nil, err
	}
	return &Registry{cluster: cluster, settings: groupSettings(settings).common, entries: entries}, nil
}

// registration accumulates the listeners and validation errors of one struct.
type registration struct {
	cluster          Config
	settings         settingSet
	fieldPaths       map[string]string // by listener name
	groupTypes       map[string]string // "share" or "consumer", by group ID
	entries          []*registryEntry
	validationErrors []error
}

func buildListeners(cluster Config, listeners any, settings []Setting) ([]*registryEntry, error) {
	v := reflect.Indirect(reflect.ValueOf(listeners))
	if v.Kind() != reflect.Struct {
		return nil, fmt.Errorf("%w: Register needs a struct of handlers or a pointer to one, not nil or a %T", listener.ErrConfig, listeners)
	}
	g := registration{cluster: cluster, settings: groupSettings(settings), fieldPaths: map[string]string{}, groupTypes: map[string]string{}}
	fields := findHandlerFields(v, "", nil)
	g.cluster.DeclaredTopics = appendTaggedTopics(slices.Clone(cluster.DeclaredTopics), fields)
	if _, err := g.cluster.ClientOptions(); err != nil {
		// Report it once, and validate the fields with a valid config that never connects.
		g.validationErrors, g.cluster = []error{err}, Config{Brokers: []string{"unused.invalid"}}
	}
	for _, field := range fields {
		for _, err := range g.registerField(field) {
			if err != nil {
				g.validationErrors = append(g.validationErrors, fmt.Errorf("field %s: %w", field.path, err))
			}
		}
	}

	if len(g.fieldPaths) == 0 && len(g.validationErrors) == 0 {
		g.validationErrors = append(g.validationErrors, errors.New("it has no handler fields, such as a listener.Func"))
	}
	for _, name := range slices.Sorted(maps.Keys(g.settings.byName)) {
		if g.fieldPaths[name] == "" {
			g.validationErrors = append(g.validationErrors, fmt.Errorf("For(%q) names no listener: %s", name, formatSuggestion(name, slices.Sorted(maps.Keys(g.fieldPaths)))))
		}
	}
	if err := errors.Join(g.validationErrors...); err != nil {
		return nil, fmt.Errorf("registering %s: %w:\n%w", cmp.Or(v.Type().Name(), "listeners"), listener.ErrConfig, err)
	}
	return g.entries, nil
}

// appendTaggedTopics appends to topics those that the create-topics tags of fields
// declare. Every listener creates them all, since any may be the first to start.
func appendTaggedTopics(topics []Topic, fields []handlerField) []Topic {
	for _, field := range fields {
		d, _ := parseDeclaration(field.path, string(field.tag), true) // registerField reports the errors
		if !d.isValid["create-topics"] || !d.isValid["topics"] {
			continue
		}
		for _, name := range d.consumer.Topics {
			topic := d.declaredTopic
			topic.Name = name
			if !slices.ContainsFunc(topics, func(other Topic) bool { return reflect.DeepEqual(other, topic) }) {
				topics = append(topics, topic)
			}
		}
	}
	return topics
}

// placeholderHandler replaces a missing handler, so that the rest of its field can be
// validated. It never runs.
var placeholderHandler listener.Handler = listener.Func[[]byte](func(context.Context, *listener.Raw) error { return listener.ErrConfig })

// registerField appends the listener of field to g.entries, and returns its
// validation errors, which may include nils.
func (g *registration) registerField(field handlerField) []error {
	value := field.value
	if !value.Type().Implements(handlerType) {
		return []error{fmt.Errorf("it has a listener's tags, but %v is not a handler: declare it as a listener.Func, Explicit, Batch, Reply or Router", value.Type())}
	}
	if value.Kind() == reflect.Interface && !value.IsNil() {
		value = value.Elem()
	}
	// Reflection identifies the instantiations of a generic type only by name.
	allowsBatchTags := value.Kind() == reflect.Interface || strings.HasPrefix(value.Type().Name(), "Batch[")
	if value.CanInterface() && !value.IsZero() {
		if h, ok := reflect.TypeAssert[interface{ IsBatch() bool }](value); ok { // a handler of package inbox
			allowsBatchTags = h.IsBatch()
		}
	}
	d, validationErrors := parseDeclaration(field.path, string(field.tag), allowsBatchTags)
	if other := g.fieldPaths[d.name]; other != "" {
		validationErrors = append(validationErrors, fmt.Errorf("field %s has the name %q too: give one a name tag of its own", other, d.name))
	}
	g.fieldPaths[d.name] = field.path

	handler := placeholderHandler
	switch {
	case !value.CanInterface():
		validationErrors = append(validationErrors, errors.New("it is not exported: start its name with a capital"))
	case value.IsZero():
		validationErrors = append(validationErrors, errors.New("the handler is nil: set the field"))
	default:
		handler, _ = reflect.TypeAssert[listener.Handler](value)
	}
	if d.isValid["share"] == d.isValid["group"] || d.hasTag("topics") && !d.isValid["topics"] {
		return validationErrors
	}
	c, err := g.buildContainer(d, handler)
	if err != nil {
		return append(validationErrors, err)
	}
	info := c.Source().Info()
	if groupType := g.groupTypes[info.Group]; groupType != "" && groupType != info.Kind {
		validationErrors = append(validationErrors, fmt.Errorf("%w: another field makes %q a %s group", listener.ErrGroupKind, info.Group, groupType))
	}
	g.groupTypes[info.Group] = info.Kind
	g.entries = append(g.entries, &registryEntry{container: c, enabled: d.autostart})
	return validationErrors
}

func (g *registration) buildContainer(d *declaration, h listener.Handler) (*listener.Container, error) {
	opts, settingErr := g.settings.applyTo(d)
	if d.isValid["share"] {
		c, err := NewShare(g.cluster).Container(d.share, h, opts...)
		return c, errors.Join(settingErr, err)
	}
	// Validate the config alone, and then h and opts with a valid config.
	f := NewConsumer(g.cluster)
	_, configErr := f.Container(d.consumer, placeholderHandler, listener.Name(d.name))
	if configErr != nil {
		d.consumer = consumer.Config{Group: "unused", Topics: []string{"unused"}}
	}
	c, err := f.Container(d.consumer, h, opts...)
	return c, errors.Join(settingErr, configErr, err)
}

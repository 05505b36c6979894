// Package console is a web console for a cluster's groups, stuck records, dead letters,
// delayed entries and records, and for the listeners of the process that serves it.
//
//	handler, err := console.New(console.Config{Cluster: cluster, Prefix: "/ops/kafka"})
//	if err != nil {
//		return err
//	}
//	defer handler.Close()
//	mux.Handle("/ops/kafka/", handler)
//
// By default it is read-only and answers only direct loopback requests: see
// [Config.AllowChanges] and [Config.Authorize].
package console

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/admin/dashboard"
	"github.com/hark-go/hark/internal/admin/replay"
	"github.com/hark-go/hark/internal/topicname"
	"github.com/hark-go/hark/listener"
)

// Config describes a console. Only Cluster is required.
type Config struct {
	// Cluster is the connection. Its Logger gets a warning for each change. Of its
	// settings, pages show only the broker addresses.
	Cluster factory.Config

	// Prefix is the path under which browsers reach the handler, such as "/ops/kafka".
	// The default is the root. A proxy or [http.StripPrefix] may remove it first.
	Prefix string

	// AllowChanges enables replays, resets, skips, and changes to delayed entries
	// and listeners, for the requests that have the permission [MakeChanges].
	AllowChanges bool

	// Authorize reports whether r has permission, and names its user for the log. It is
	// called concurrently, once for each permission of each request. It must identify
	// the user by a credential, such as a session cookie, and not by the address alone.
	//
	// If it is nil, a request has every permission if it comes from a loopback address,
	// has a loopback Host and has no header of a proxy. Any other request has none.
	Authorize func(r *http.Request, permission Permission) (user string, ok bool)

	// Listeners returns the listeners of this process, as [factory.Registry.Containers]
	// does. If it is nil, the console has no Listeners page.
	Listeners func() []*listener.Container

	// DeadLetterTopics are the dead-letter topics whose names end in neither "-dlt" nor ".DLT".
	DeadLetterTopics []string

	// ReplayJournal is the topic that records replays. The default is that of
	// hark dlt replay, "_hark-replays".
	ReplayJournal string

	// DecodeValue returns a value of topic as JSON or text, for formats such as Avro and
	// Protobuf. For a dead letter, topic is the original one. If it is nil or ok is
	// false, the value is shown as it is stored. It is called concurrently, and must not change value.
	DecodeValue func(topic string, value []byte) (decoded []byte, ok bool)
}

var prefixPattern = regexp.MustCompile(`^(/\.*[\w~-][\w.~-]*)*$`)

func (c Config) validate() error {
	var validationErrors []error
	if !prefixPattern.MatchString(c.Prefix) {
		validationErrors = append(validationErrors, fmt.Errorf(`the Prefix %q is not a path such as "/ops/kafka", of letters, digits and "-._~"`, c.Prefix))
	}
	for _, topic := range slices.Concat(c.DeadLetterTopics, []string{c.ReplayJournal}) {
		validationErrors = append(validationErrors, topicname.Validate(topic))
	}
	if err := errors.Join(validationErrors...); err != nil {
		return fmt.Errorf("console: %w: %w", listener.ErrConfig, err)
	}
	return nil
}

// Handler serves a console. It is safe for concurrent use.
type Handler struct {
	server *server
}

// server is the immutable state that the parts of a console share.
type server struct {
	config     Config
	board      *dashboard.Dashboard
	log        *zap.Logger
	renderer   *renderer
	instanceID string // distinguishes the replicas of a service
	pages      map[string]pageFunc
	changes    map[string]changeFunc
}

// New returns a console, which connects at its first request. The caller must close
// it. The error wraps [listener.ErrConfig].
func New(config Config) (*Handler, error) {
	config.Prefix, config.ReplayJournal = strings.TrimSuffix(config.Prefix, "/"), cmp.Or(config.ReplayJournal, replay.DefaultJournal)
	config.DeadLetterTopics = slices.Clone(config.DeadLetterTopics)
	opts, err := config.Cluster.ClientOptions()
	if err = errors.Join(err, config.validate()); err != nil {
		return nil, err
	}
	s := &server{config: config, log: config.Cluster.Logger, instanceID: rand.Text()}
	s.renderer, err = newRenderer(config.Prefix)
	if err != nil {
		return nil, err
	}
	if s.log == nil {
		s.log = zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), zapcore.Lock(os.Stderr), zap.WarnLevel)).Named("hark")
	}
	s.board = dashboard.New(dashboard.Config{Options: opts, Journal: config.ReplayJournal, DeadLetterTopics: config.DeadLetterTopics})
	s.addRoutes()
	return &Handler{s}, nil
}

func (s *server) addRoutes() {
	groups, deadLetters, replays := groupPages{s}, deadLetterPages{s}, replayPages{s}
	delayed, records, listeners := delayedPages{s}, recordPages{s}, listenerPages{s}
	s.pages = map[string]pageFunc{
		"":                  groups.showOverview,
		"group":             groups.showGroup,
		"group/reset":       groups.showReset,
		"group/skip":        groups.confirmSkip,
		"dead-letters":      deadLetters.showSummary,
		"dead-letter":       deadLetters.showDeadLetter,
		"dead-letter/bytes": deadLetters.downloadDeadLetter,
		"replay":            replays.showPreview,
		"replay/job":        replays.showJob,
		"replay/stop":       replays.confirmStop,
		"delayed":           delayed.showEntries,
		"delayed/change":    delayed.confirmChange,
		"records":           records.showRecords,
		"record":            records.showRecord,
		"record/bytes":      records.downloadRecord,
	}
	s.changes = map[string]changeFunc{
		"group/reset":    groups.applyReset,
		"group/skip":     groups.skipRecord,
		"replay":         replays.startReplay,
		"replay/stop":    replays.stopReplay,
		"delayed/change": delayed.changeEntry,
	}
	if s.config.Listeners != nil {
		s.pages["listeners"], s.pages["listeners/change"] = listeners.showListeners, listeners.confirmChange
		s.changes["listeners/change"] = listeners.changeListener
	}
}

// ServeHTTP implements [http.Handler].
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.server.serveRequest(w, r) }

// Close stops the console's reads, interrupts its replays after their current batch,
// and closes its connections. Later requests get an error page.
func (h *Handler) Close() { h.server.board.Close() }

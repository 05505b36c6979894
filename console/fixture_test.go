package console

import (
	"context"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

const testPrefix = "/ops/kafka"

// fixture is a console on one test's cluster, with a topic and a group that has yet to start.
type fixture struct {
	*kafkatest.Cluster
	t                             testing.TB
	topic, deadLetterTopic, group string

	config   Config // may be changed before startConsole
	registry *factory.Registry
	logs     *observer.ObservedLogs
	handler  *Handler
	url      string // of the overview
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	return newFixtureOn(t, kafkatest.New(t))
}

func newFixtureOn(t testing.TB, cluster *kafkatest.Cluster) *fixture {
	f := &fixture{Cluster: cluster, t: t, topic: cluster.NewTopic(2), group: cluster.NewGroup(), registry: factory.NewRegistry(factory.Config{})}
	f.deadLetterTopic = f.topic + "-dlt"
	core, logs := observer.New(zap.WarnLevel)
	f.logs, f.config = logs, Config{
		Cluster: factory.Config{Brokers: f.Brokers, Logger: zap.New(core)},
		Prefix:  testPrefix, AllowChanges: true, ReplayJournal: f.Name(), Listeners: f.registry.Containers,
	}
	return f
}

func (f *fixture) requireNoError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) startConsole() {
	var err error
	f.handler, err = New(f.config)
	f.requireNoError(err)
	f.t.Cleanup(f.handler.Close)
	server := httptest.NewServer(f.handler)
	f.t.Cleanup(server.Close)
	f.url = server.URL + testPrefix + "/"
}

// startListener runs a member of f.group until stop is called or the test ends.
func (f *fixture) startListener(groupType string, handle listener.Func[string], opts ...listener.Option) (stop func()) {
	cluster, topics := factory.Config{Brokers: f.Brokers, ClientID: "billing", Logger: zap.NewNop()}, []string{f.topic}
	container, err := factory.NewConsumer(cluster).Container(consumer.Config{Group: f.group, Topics: topics}, handle, opts...)
	if groupType == "share" {
		container, err = factory.NewShare(cluster).Container(share.Config{Group: f.group, Topics: topics}, handle, opts...)
	}
	f.requireNoError(err)
	f.requireNoError(f.registry.Add(f.t.Context(), container))
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- f.registry.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil { // OnceFunc would turn a Fatal into a panic
			f.t.Error(err)
		}
	})
	f.t.Cleanup(stop)
	return stop
}

func acceptRecord(context.Context, *listener.Record[string]) error { return nil }

func (f *fixture) buildDeadLetter(offset int64, value, message string) *kgo.Record {
	origin := deadletter.Origin{Topic: f.topic, Offset: offset, Timestamp: time.Now(), Group: f.group}
	r := &kgo.Record{Topic: f.deadLetterTopic, Key: []byte("key of " + value), Value: []byte(value)}
	own := []deadletter.Header{{Key: "trace", Value: []byte("header of " + value)}}
	for _, header := range deadletter.BuildHeaders(own, origin, deadletter.Failure{Type: "hark.HandlerError", Message: message, Stack: "stack of " + value}) {
		r.Headers = append(r.Headers, header)
	}
	return r
}

// response is an HTTP response with its body read.
type response struct {
	statusCode int
	header     http.Header
	body       string
}

var tagPattern = regexp.MustCompile(`<[^>]*>`)

// extractText returns the body without tags, with each run of white space as one space.
func (r response) extractText() string {
	return html.UnescapeString(strings.Join(strings.Fields(tagPattern.ReplaceAllString(r.body, " ")), " "))
}

// sendRequest posts form unless it is nil. headers alternates names and values. It follows no redirect.
func (f *fixture) sendRequest(path string, form url.Values, headers ...string) response {
	f.t.Helper()
	r := httptest.NewRequest(http.MethodGet, f.url+path, nil)
	if form != nil {
		r = httptest.NewRequest(http.MethodPost, f.url+path, strings.NewReader(form.Encode()))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	r.RemoteAddr = "127.0.0.1:50000"
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return serveRequest(f.handler, r)
}

func serveRequest(handler http.Handler, r *http.Request) response {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, r)
	body, _ := io.ReadAll(recorder.Body) // a buffer returns no error
	return response{recorder.Code, recorder.Header(), string(body)}
}

// waitForPage requests path until its text has each of expected.
func (f *fixture) waitForPage(path string, expected ...string) (last response) {
	f.t.Helper()
	hasAll := false
	defer func() {
		if !hasAll {
			f.t.Logf("the last response: %d %.3000s", last.statusCode, last.extractText())
		}
	}()
	kafkatest.WaitUntil(f.t, strings.Join(expected, " and ")+" in /"+path, func() bool {
		last, hasAll = f.sendRequest(path, nil), true
		text := last.extractText()
		for _, part := range expected {
			hasAll = hasAll && strings.Contains(text, part)
		}
		return hasAll
	})
	return last
}

func (f *fixture) assertResponse(r response, expectedStatusCode int, expectedText string) {
	f.t.Helper()
	if r.statusCode != expectedStatusCode || !strings.Contains(r.extractText(), expectedText) {
		f.t.Errorf("expected %d with %q, got %d: %.1000s", expectedStatusCode, expectedText, r.statusCode, r.extractText())
	}
}

func (f *fixture) assertLogged(message, action string) {
	f.t.Helper()
	if f.logs.FilterMessage(message).FilterField(zap.String("action", action)).Len() == 0 {
		f.t.Errorf("the log has no %q with the action %q: %v", message, action, f.logs.All())
	}
}

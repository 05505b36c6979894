package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestWithoutAuthorizeOnlyDirectLoopbackRequestsAreAnswered(t *testing.T) {
	f := newFixture(t)
	f.startConsole()
	for _, c := range []struct {
		remote, host, header string
		expected             int
	}{
		{"127.0.0.1:1", "localhost:8080", "", 200},
		{"127.0.0.1:1", "127.0.0.1", "", 200},
		{"[::1]:1", "[::1]:8080", "", 200},
		{"[::1]:1", "[::1]", "", 200},
		{"192.0.2.1:1", "localhost", "", 403},
		{"@", "localhost", "", 403},
		{"127.0.0.1:1", "example.com", "", 403},
		{"127.0.0.1:1", "localhost.example.com", "", 403},
		{"127.0.0.1:1", "", "", 403},
		{"127.0.0.1:1", "localhost", "X-Forwarded-For", 403},
		{"127.0.0.1:1", "localhost", "Forwarded", 403},
		{"127.0.0.1:1", "localhost", "X-Real-IP", 403},
	} {
		for _, path := range []string{"/listeners", "/assets/console.css"} {
			r := httptest.NewRequest(http.MethodGet, testPrefix+path, nil)
			r.RemoteAddr, r.Host = c.remote, c.host
			if c.header != "" {
				r.Header.Set(c.header, "192.0.2.1")
			}
			actual := serveRequest(f.handler, r)
			if actual.statusCode != c.expected || !strings.HasPrefix(actual.header.Get("Content-Security-Policy"), "default-src 'none'; script-src 'self';") {
				t.Errorf("%s with %+v: status %d, headers %v", path, c, actual.statusCode, actual.header)
			}
		}
	}
}

// grantByHeader grants the permissions that the header Permissions lists.
func grantByHeader(r *http.Request, permission Permission) (string, bool) {
	return "ann", slices.Contains(strings.Split(r.Header.Get("Permissions"), ","), string(permission))
}

func TestEveryChangeNeedsPermissionOriginAndConfirmation(t *testing.T) {
	f := newFixture(t)
	f.config.Authorize = grantByHeader
	f.startConsole()
	readOnly := *f
	readOnly.config.AllowChanges = false
	readOnly.startConsole()
	const all = "view,make changes"
	confirmed := url.Values{"confirm": {"yes"}}
	for path := range f.handler.server.changes {
		f.assertResponse(readOnly.sendRequest(path, confirmed, "Permissions", all), 403, "this console is read-only")
		f.assertResponse(f.sendRequest(path, confirmed, "Permissions", "make changes"), 403, "permission to view")
		if count := f.logs.FilterField(zap.String("action", path)).FilterField(zap.Error(errNoViewPermission)).Len(); count != 1 {
			t.Errorf("%s without View was logged %d times, expected 1", path, count)
		}
		f.assertResponse(f.sendRequest(path, confirmed, "Permissions", "view"), 403, "permission to make changes")
		f.assertResponse(f.sendRequest(path, confirmed, "Permissions", all, "Sec-Fetch-Site", "same-site"), 403, "own pages")
		f.assertResponse(f.sendRequest(path, confirmed, "Permissions", all, "Origin", "https://example.com"), 403, "own pages")
		f.assertResponse(f.sendRequest(path+"?confirm=yes", url.Values{}, "Permissions", all), 400, "not confirmed")
		f.assertLogged("console change refused", path)
		if r := f.sendRequest(path, confirmed, "Permissions", all); r.statusCode != 400 && r.statusCode != 409 {
			t.Errorf("%s with an empty form: %d %s", path, r.statusCode, r.extractText())
		}
	}
	if count := f.logs.FilterMessage("console change failed").FilterField(zap.String("user", "ann")).Len(); count != len(f.handler.server.changes) {
		t.Errorf("%d failed changes were logged with their user", count)
	}
}

func TestOtherOriginMayOnlyNavigate(t *testing.T) {
	f := newFixture(t)
	f.startConsole()
	for _, site := range []string{"cross-site", "same-site"} {
		f.assertResponse(f.sendRequest("listeners", nil, "Sec-Fetch-Site", site, "Sec-Fetch-Dest", "document"), 200, "No listeners")
		for _, destination := range []string{"empty", "image", "iframe"} {
			f.assertResponse(f.sendRequest("listeners", nil, "Sec-Fetch-Site", site, "Sec-Fetch-Dest", destination), 403, "another origin")
		}
	}
	f.assertResponse(f.sendRequest("listeners", nil, "Sec-Fetch-Site", "same-origin", "Sec-Fetch-Dest", "empty"), 200, "No listeners")
}

func TestChangeIsLoggedBeforeItIsMade(t *testing.T) {
	f := newFixture(t)
	f.config.Listeners = func() []*listener.Container {
		f.assertLogged("console change requested", "change listener")
		return nil
	}
	f.startConsole()
	form := url.Values{"index": {"0"}, "change": {"pause"}, "confirm": {"yes"}, "instance": {f.handler.server.instanceID}}
	f.assertResponse(f.sendRequest("listeners/change", form), 404, "not in this process")
}

func TestListenerChangesOnlyByPostToSameProcess(t *testing.T) {
	f := newFixture(t)
	f.startConsole()
	f.startListener("consumer", acceptRecord)
	form := url.Values{"name": {f.group}, "index": {"0"}, "change": {"concurrency"}, "concurrency": {"7"}, "confirm": {"yes"}, "instance": {f.handler.server.instanceID}}
	f.assertResponse(f.sendRequest("listeners/change?"+form.Encode(), nil), 200, "Set concurrency to 7")
	form.Set("concurrency", "0")
	f.assertResponse(f.sendRequest("listeners/change", form), 400, "oncurrency")
	form.Set("concurrency", "7")
	form.Set("instance", "another replica")
	f.assertResponse(f.sendRequest("listeners/change", form), 409, "another process")
	if f.registry.Container(f.group).Status().Concurrency == 7 {
		t.Error("the concurrency has changed")
	}
}

func TestRecordDataNeedsViewPayloads(t *testing.T) {
	f := newFixture(t)
	f.config.Authorize = func(r *http.Request, permission Permission) (string, bool) {
		return "", permission == View || r.URL.Query().Has("privileged")
	}
	f.startConsole()
	f.CreateTopic(f.deadLetterTopic, 1)
	f.Produce(f.buildDeadLetter(0, "sensitive", "it is sensitive"))
	signatureID := dlt.ComputeSignature(deadletter.Failure{Type: "hark.HandlerError", Message: "it is sensitive"}).ID
	record := "record=" + url.QueryEscape(f.deadLetterTopic+"/0@0")
	if r := f.waitForPage("dead-letter?privileged&"+record, "Show similar"); !strings.Contains(r.body, signatureID) {
		t.Errorf("the page lacks the signature %s", signatureID)
	}
	for path, expected := range map[string]string{
		"dead-letters?topic=" + f.deadLetterTopic: "1 matching",
		"dead-letter?" + record:                   "hark.HandlerError",
		"dead-letter/bytes?part=value&" + record:  "permission",
		"records?topic=" + f.deadLetterTopic:      "permission",
		"record?" + record:                        "permission",
		"record/bytes?" + record:                  "permission",
	} {
		f.waitForPage(path+"&privileged", "sensitive")
		if r := f.waitForPage(path, expected); strings.Contains(r.body, "sensitive") || strings.Contains(r.body, signatureID) {
			t.Errorf("%s shows record data: %s", path, r.body)
		}
	}
	for _, path := range []string{"dead-letters?text=s", "dead-letters?error=s", "dead-letters?signature=0123456789abcdef", "replay?scope=filter&text=s"} {
		f.assertResponse(f.sendRequest(path, nil), 403, "permission")
	}
}

func TestOutageIsShownWithoutHandlerErrorUnlessPermitted(t *testing.T) {
	f := newFixture(t)
	f.config.Authorize = grantByHeader
	f.startConsole()
	f.FillTopic(f.topic, 40)
	f.startListener("share", func(context.Context, *listener.Record[string]) error { return errors.New("sensitive") })
	kafkatest.WaitUntil(t, "an outage", func() bool { return f.registry.Container(f.group).Status().Outage.IsActive })
	f.assertResponse(f.sendRequest("listeners", nil, "Permissions", "view,view payloads"), 200, "sensitive")
	restricted := f.sendRequest("listeners", nil, "Permissions", "view")
	f.assertResponse(restricted, 200, "Failure policy Outage Only probes run")
	if strings.Contains(restricted.body, "sensitive") || strings.Contains(restricted.body, "Pause…") {
		t.Error(restricted.extractText())
	}
}

func TestHandlerErrorOfProblemNeedsViewPayloads(t *testing.T) {
	status := listener.Status{Problems: []listener.Problem{
		{Cause: listener.BreakerOpen, Err: errors.New("sensitive")}, {Cause: listener.TopicMissing, Err: errors.New("no topic")},
	}}
	for canViewPayloads, expected := range map[bool]string{true: "sensitive", false: ""} {
		card := buildListenerCard(&request{access: access{CanViewPayloads: canViewPayloads}}, 0, status)
		if card.Problems[0].ErrText != expected || card.Problems[1].ErrText != "no topic" {
			t.Errorf("with CanViewPayloads %t the problems are %+v", canViewPayloads, card.Problems)
		}
	}
}

func TestNewRejectsInvalidConfig(t *testing.T) {
	cluster := factory.Config{Brokers: []string{"localhost:9092"}}
	for expected, config := range map[string]Config{
		"no Brokers":        {},
		`"ops"`:             {Cluster: cluster, Prefix: "ops"},
		`"//example.com"`:   {Cluster: cluster, Prefix: "//example.com"},
		`"/a/.."`:           {Cluster: cluster, Prefix: "/a/.."},
		"two words":         {Cluster: cluster, DeadLetterTopics: []string{"two words"}},
		"...@localhost:909": {Cluster: factory.Config{Brokers: []string{"ann:password@localhost:9092"}}},
	} {
		if _, err := New(config); !errors.Is(err, listener.ErrConfig) || !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("expected an error with %s, got %v", expected, err)
		}
	}
}

package console

import (
	"bytes"
	"context"
	"fmt"
	"html"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/admin/dashboard"
	"github.com/hark-go/hark/internal/kafkatest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestLinksKeepPrefixThatProxyStrips(t *testing.T) {
	f := newFixture(t)
	f.startConsole()
	for _, path := range []string{"/listeners", testPrefix + "/listeners", testPrefix + "/listeners/"} {
		r := httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil)
		r.RemoteAddr = "127.0.0.1:1"
		actual := serveRequest(f.handler, r)
		f.assertResponse(actual, 200, "No listeners")
		if strings.Count(actual.body, `="/`) != strings.Count(actual.body, `="`+testPrefix+"/") {
			t.Errorf("%s has a link without the prefix: %s", path, actual.body)
		}
	}
}

func TestInvalidInputIsExplained(t *testing.T) {
	f := newFixture(t)
	f.startConsole()
	for path, expected := range map[string]string{
		"dead-letters?since=yesteryear":                   `since: "yesteryear"`,
		"dead-letters?status=lost":                        `status: "lost"`,
		"dead-letter?record=7":                            "TOPIC/PARTITION@OFFSET",
		"replay":                                          "no dead letter is selected",
		"records?topic=t&partition=-1":                    `partition: "-1"`,
		"records?topic=t&key=hex:z":                       "hexadecimal",
		"delayed?group=g&reason=tired":                    `"tired"`,
		"group/reset?name=g&position=start":               `position: "start"`,
		"group/reset?name=g&position=latest&partitions=0": "choose their topic",
	} {
		f.assertResponse(f.sendRequest(path, nil), 400, expected)
	}
	for _, path := range []string{"nothing", "group?name=" + f.group, "records?topic=" + f.Name(), "record?record=" + f.topic + "/0@5", "replay/job?job=1"} {
		f.assertResponse(f.waitForPage(path, "Not found"), 404, "")
	}
	f.waitForPage("records?topic="+f.topic, "No records here")
	f.waitForPage("dead-letters?topic="+f.topic, "No dead letter matches")
	f.handler.Close()
	f.assertResponse(f.sendRequest("records?from=1&topic="+f.topic, nil), 503, "shutting down")
}

func TestLargeAndBinaryPayloadsAreTruncatedWithDownload(t *testing.T) {
	f := newFixture(t)
	f.config.DecodeValue = func(_ string, value []byte) ([]byte, bool) {
		return []byte(`{"decoded":true}`), string(value) == "\x00avro"
	}
	f.startConsole()
	f.SetTopicConfig(f.topic, "max.message.bytes=12000000")
	values := [][]byte{bytes.Repeat([]byte("0123456789"), 1<<20), bytes.Repeat([]byte{0xff, 0x00}, 5000), []byte("\x00avro")}
	producer := f.NewClient(kgo.ProducerBatchMaxBytes(12_000_000))
	for _, value := range values {
		f.requireNoError(producer.ProduceSync(t.Context(), &kgo.Record{Topic: f.topic, Value: value}).FirstErr())
	}
	for i, expected := range []string{"Truncated. The download has all 10.0 MiB", "ff 00 ff 00", `"decoded": true`} {
		query := "?part=value&record=" + f.topic + "/0@" + formatNumber(i)
		if r := f.waitForPage("record"+query, expected); len(r.body) > 2*maxValueBytes {
			t.Errorf("the page of record %d has %d bytes", i, len(r.body))
		}
		file := f.sendRequest("record/bytes"+query, nil)
		if file.body != string(values[i]) || file.header.Get("Content-Type") != "application/octet-stream" || !strings.HasPrefix(file.header.Get("Content-Disposition"), "attachment") {
			t.Errorf("the download of record %d has %d bytes and the headers %v", i, len(file.body), file.header)
		}
	}
}

var hiddenFieldPattern = regexp.MustCompile(`type="hidden" name="(\w+)" value="([^"]*)"`)

func TestReplayCoversOnlyWhatPreviewCounted(t *testing.T) {
	f := newFixture(t)
	f.startConsole()
	f.CreateTopic(f.deadLetterTopic, 1)
	f.Produce(f.buildDeadLetter(0, "sensitive, previewed", "timeout"))
	preview := f.waitForPage("replay?scope=filter&to=topic&since=1h&text=sensitive&topic="+f.deadLetterTopic, "This replays 1 dead letter")
	f.Produce(f.buildDeadLetter(1, "sensitive, later", "timeout"))
	form := url.Values{"confirm": {"yes"}}
	for _, field := range hiddenFieldPattern.FindAllStringSubmatch(preview.body, -1) {
		form.Add(field[1], html.UnescapeString(field[2]))
	}
	jobPath := strings.TrimPrefix(f.sendRequest("replay", form).header.Get("Location"), testPrefix+"/")
	f.waitForPage(jobPath, "Finished", "1 dead letter replayed")
	if values := kafkatest.Values(f.Read(f.topic, 1)); len(values) != 1 || values[0] != "sensitive, previewed" {
		t.Errorf("the topic has %q", values)
	}
	if f.logs.FilterMessage("console replay ended").Len() != 1 || strings.Contains(fmt.Sprint(f.logs.All()), "sensitive") {
		t.Errorf("the log is %v", f.logs.All())
	}
}

// requestCounter counts a client's requests with one API key.
type requestCounter struct {
	key   kmsg.Key
	count atomic.Int64
}

func (c *requestCounter) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == c.key.Int16() {
		c.count.Add(1)
	}
}

func TestTenTabsShareReads(t *testing.T) {
	f := newFixture(t)
	listings, fetches := &requestCounter{key: kmsg.ListGroups}, &requestCounter{key: kmsg.Fetch}
	f.config.Cluster.Options = []kgo.Opt{kgo.WithHooks(listings, fetches)}
	f.startConsole()
	f.CreateTopic(f.deadLetterTopic, 1)
	f.Produce(f.buildDeadLetter(0, "a", "timeout"))
	listPath, startTime := "dead-letters?topic="+f.deadLetterTopic, time.Now()
	var tabs sync.WaitGroup
	for range 10 {
		tabs.Go(func() {
			for range 5 {
				f.sendRequest(listPath, nil)
				f.sendRequest("group/reset?name=g", nil) // reads only the groups
			}
		})
	}
	tabs.Wait()
	f.waitForPage(listPath, "1 matching")
	kafkatest.WaitUntil(t, "a listing of groups", func() bool { return listings.count.Load() > 0 })
	brokers, err := f.Admin.BrokerMetadata(t.Context())
	f.requireNoError(err)
	maxListings := int64(len(brokers.Brokers)) * int64(time.Since(startTime)/dashboard.RefreshInterval+2)
	if listings.count.Load() > maxListings || fetches.count.Load() != 1 {
		t.Errorf("%d ListGroups and %d Fetch requests, expected at most %d and 1", listings.count.Load(), fetches.count.Load(), maxListings)
	}
}

func TestUnreachableBrokersAreReportedWithoutSecrets(t *testing.T) {
	f := newFixture(t)
	f.config.Cluster.SASL = factory.SASLScram512("ann", "the-password")
	f.config.Cluster.Options = []kgo.Opt{kgo.Dialer(func(context.Context, string, string) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	})}
	f.startConsole()
	f.assertResponse(f.sendRequest("", nil), 200, "Reading from the brokers")
	for _, path := range []string{"", "dead-letters", "records", "delayed"} {
		r := f.waitForPage(path, "The brokers are unreachable", "keeps trying")
		if r.statusCode != 503 || strings.Contains(r.body, "the-password") {
			t.Errorf("/%s: %d %s", path, r.statusCode, r.body)
		}
	}
}

func TestOutageKeepsLastFiguresAndSaysSo(t *testing.T) {
	f := newFixture(t)
	network := kafkatest.NewNetwork(t)
	f.config.Cluster.Options = []kgo.Opt{kgo.Dialer(network.Dial)}
	f.startConsole()
	f.waitForPage("", "Total lag")
	network.BlackHole()
	f.waitForPage("", "These figures are from", "Total lag")
	network.Restore()
	kafkatest.WaitUntil(t, "fresh figures", func() bool { return !strings.Contains(f.sendRequest("", nil).body, "These figures") })
}

func TestMissingACLIsReported(t *testing.T) {
	t.Parallel()
	secure := kafkatest.NewSecure(t)
	f := newFixtureOn(t, secure.Cluster)
	user, password := secure.NewUser()
	f.config.Cluster.Brokers, f.config.Cluster.TLS, f.config.Cluster.SASL = secure.SecureBrokers, secure.TLS, factory.SASLScram512(user, password)
	f.startConsole()
	f.CreateTopic(f.deadLetterTopic, 1)
	f.Produce(f.buildDeadLetter(0, "a", "timeout"))
	f.waitForPage("", "may lack the ACL Describe")
	f.waitForPage("records?topic="+f.topic, "An ACL is missing", f.topic)

	secure.GrantACLs(user, kmsg.ACLResourceTypeTopic, f.topic, kmsg.ACLOperationDescribe)
	if r := f.waitForPage("dead-letters", "An ACL is missing", f.deadLetterTopic); strings.Contains(r.body, password) || strings.Contains(r.body, "No dead letters") {
		t.Errorf("the page is %s", r.body)
	}
	secure.GrantACLs(user, kmsg.ACLResourceTypeTopic, f.topic, kmsg.ACLOperationRead)
	f.waitForPage("dead-letters", "timeout", "It is unknown which were replayed")
}

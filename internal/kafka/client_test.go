package kafka

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/topicname"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newClient(t *testing.T, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	cl, err := NewClient(nil, opts...)
	assertNoError(t, err)
	t.Cleanup(cl.Close)
	return cl
}

func assertNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertError(t *testing.T, err, sentinel error, text string) {
	t.Helper()
	if !errors.Is(err, sentinel) || !strings.Contains(err.Error(), text) {
		t.Fatalf("actual %v, expected %q with %q", err, sentinel, text)
	}
}

func TestNew(t *testing.T) {
	a, b := newClient(t).OptValue(kgo.ClientID).(string), newClient(t).OptValue(kgo.ClientID).(string)
	if !strings.HasPrefix(a, "hark-") || a == b {
		t.Errorf("default IDs are %q and %q", a, b)
	}
	if id := newClient(t, kgo.ClientID("mine")).OptValue(kgo.ClientID); id != "mine" {
		t.Errorf("ID is %q", id)
	}
	_, err := NewClient(nil, kgo.SeedBrokers())
	assertError(t, err, record.ErrConfig, "seed")
}

func TestRepeatedWarningsAreSuppressed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		l := newLogger(zap.New(core))
		for range 100 {
			l.Log(kgo.LogLevelInfo, "metadata update triggered")
			l.Log(kgo.LogLevelWarn, "unable to connect", "broker", 1)
			l.Log(kgo.LogLevelError, "unable to connect", "broker", 2)
		}
		if n := len(logs.TakeAll()); n != 2 {
			t.Errorf("%d entries, expected one for each broker", n)
		}
		time.Sleep(warningRepeatInterval)
		l.Log(kgo.LogLevelWarn, "unable to connect", "broker", 1)
		if actual := logs.All(); len(actual) != 1 || actual[0].ContextMap()["suppressed"] != int64(99) {
			t.Errorf("actual %v, expected one entry that counts 99 others", actual)
		}
	})
}

func TestClassify(t *testing.T) {
	for _, tc := range []struct{ err, expected error }{
		{kerr.SaslAuthenticationFailed, record.ErrAuthentication},
		{kerr.GroupAuthorizationFailed, record.ErrAuthorization},
		{kerr.TopicAuthorizationFailed, record.ErrAuthorization},
		{kerr.UnsupportedVersion, record.ErrUnsupported},
		{kerr.RecordListTooLarge, record.ErrTooLarge},
		{x509.UnknownAuthorityError{}, record.ErrTLS},
		{&net.OpError{Op: "remote error", Err: errors.New("tls: bad certificate")}, record.ErrTLS},
		{&net.OpError{Op: "read", Err: errors.New("connection reset")}, record.ErrUnreachable},
		{io.EOF, record.ErrUnreachable},
	} {
		actual := ClassifyError(fmt.Errorf("fetching: %w", tc.err))
		if !errors.Is(actual, tc.expected) || !errors.Is(actual, tc.err) || ClassifyError(actual).Error() != actual.Error() {
			t.Errorf("Classify(%v) = %v, expected it wrapped once in %v", tc.err, actual, tc.expected)
		}
	}
	for _, err := range []error{nil, context.Canceled, context.DeadlineExceeded, kerr.NotLeaderForPartition, kgo.ErrClientClosed} {
		if actual := ClassifyError(err); actual != err { //nolint:errorlint // it must be unwrapped
			t.Errorf("Classify(%v) = %v", err, actual)
		}
	}
}

func TestValidateTopicName(t *testing.T) {
	for name, valid := range map[string]bool{
		"a": true, "A-b_c.9": true, "...": true, strings.Repeat("x", 249): true,
		"": false, ".": false, "..": false, "a b": false, "a,b": false, "é": false, "a\n": false, strings.Repeat("x", 250): false,
	} {
		if err := topicname.Validate(name); (err == nil) != valid {
			t.Errorf("topicname.Validate(%q) = %v", name, err)
		}
	}
}

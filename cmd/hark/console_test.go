package main

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hark-go/hark/internal/certtest"
	"github.com/hark-go/hark/internal/kafkatest"
)

// startConsoleCommand returns the URL that a command with --json prints.
func startConsoleCommand(t *testing.T, args ...string) string {
	out := startCommand(t, append(args, "--json")...)
	out.waitForText(t, "\n")
	var printed struct{ Console string }
	if err := json.Unmarshal([]byte(out.String()), &printed); err != nil {
		t.Fatal(err, out)
	}
	return printed.Console
}

// fetchPage returns the status line and the body. prepare may be nil.
func fetchPage(t *testing.T, url string, prepare func(*http.Request)) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	if prepare != nil {
		prepare(request)
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.Status + "\n" + string(body)
}

func writePasswordFile(f fixture, password string) string {
	path := filepath.Join(f.t.TempDir(), "password")
	f.requireNoError(os.WriteFile(path, []byte(password+"\n"), 0o600))
	return path
}

func TestConsoleIsReadOnlyAndChecksHost(t *testing.T) {
	f := newFixture(t)
	topic := f.NewTopic(1)
	url := startConsoleCommand(t, f.buildArgs([]string{"console", "--listen", "127.0.0.1:0"})...)
	kafkatest.WaitUntil(t, "the topic", func() bool { return strings.Contains(fetchPage(t, url+"records?search="+topic, nil), ">"+topic+"<") })
	assertContains(t, fetchPage(t, url, nil), "Read-only")
	assertContains(t, fetchPage(t, url, func(r *http.Request) { r.Host = "example.com" }), "403 Forbidden")
}

func TestConsoleRefusesUnsafeSettings(t *testing.T) {
	f := newFixture(t)
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		f.assertFailure("needs authentication", "console", "--listen", address)
	}
	f.assertFailure("at least 12 characters", "console", "--password-file", writePasswordFile(f, ""))
	f.assertFailure("--tls-cert and --tls-key", "console", "--tls-key", "key.pem")
}

func TestConsoleWithPassword(t *testing.T) {
	f := newFixture(t)
	const password = "correct horse battery"
	url := startConsoleCommand(t, f.buildArgs([]string{"console", "--listen", "127.0.0.1:0", "--allow-changes", "--password-file", writePasswordFile(f, password)})...)
	assertContains(t, fetchPage(t, url, nil), "401 Unauthorized")
	assertContains(t, fetchPage(t, url, func(r *http.Request) { r.SetBasicAuth("ann", "wrong") }), "401 Unauthorized")
	page := fetchPage(t, url, func(r *http.Request) {
		r.Host = "example.com"
		r.SetBasicAuth("ann", password)
	})
	assertContains(t, page, "200 OK", ">ann<")
	if strings.Contains(page, "Read-only") || strings.Contains(page, password) {
		t.Error(page)
	}
}

func TestConsoleServesHTTPS(t *testing.T) {
	f := newFixture(t)
	ca := certtest.NewCA("console")
	identity, path := ca.Issue("localhost"), filepath.Join(t.TempDir(), "console.pem")
	f.requireNoError(os.WriteFile(path, []byte(identity.CertPEM()+identity.KeyPEM()), 0o600))
	url := startConsoleCommand(t, f.buildArgs([]string{"console", "--listen", "127.0.0.1:0", "--tls-cert", path, "--tls-key", path})...)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: ca.Pool(), ServerName: "localhost"}}}
	response, err := client.Get(url)
	f.requireNoError(err)
	defer response.Body.Close()
	if response.TLS == nil || response.StatusCode != http.StatusOK {
		t.Errorf("%s returned %s", url, response.Status)
	}
}

func TestDevServesConsole(t *testing.T) {
	t.Parallel()
	url := startConsoleCommand(t, "dev", "--port", "0", "--topic", "orders", "--console", "--console-port", "0")
	kafkatest.WaitUntil(t, "the topic", func() bool { return strings.Contains(fetchPage(t, url+"records", nil), ">orders<") })
}

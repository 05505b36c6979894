package oauth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/hark-go/hark/internal/record"
)

func assertToken(t *testing.T, m sasl.Mechanism, token string) sasl.Session {
	t.Helper()
	session, initialResponse, err := m.Authenticate(t.Context(), "broker")
	if err != nil || !strings.Contains(string(initialResponse), "auth=Bearer "+token+"\x01") {
		t.Errorf("authentication sent %q, %v; expected token %s", initialResponse, err, token)
	}
	return session
}

func TestTokensAreSharedAndRefreshed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var issued int
		var outage error
		m := NewMechanism(func(context.Context) (string, time.Time, error) {
			time.Sleep(time.Millisecond)
			issued++
			return fmt.Sprint(issued), time.Now().Add(100 * time.Second), outage
		}, nil)

		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { assertToken(t, m, "1") })
		}
		wg.Wait()
		time.Sleep(79 * time.Second)
		assertToken(t, m, "1")
		time.Sleep(2 * time.Second)
		session := assertToken(t, m, "2")

		_, _, _ = session.Challenge([]byte(`{"status":"invalid_token"}`))
		assertToken(t, m, "3")

		outage = errors.New("server is down")
		time.Sleep(90 * time.Second)
		assertToken(t, m, "3")
		time.Sleep(11 * time.Second)
		if _, _, err := m.Authenticate(t.Context(), "broker"); !errors.Is(err, record.ErrAuthentication) || !errors.Is(err, outage) {
			t.Errorf("with an expired token: %v", err)
		}
	})
}

func TestUnresponsiveSourceTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMechanism(func(ctx context.Context) (string, time.Time, error) {
			<-ctx.Done()
			return "", time.Time{}, ctx.Err()
		}, nil)
		if _, _, err := m.Authenticate(t.Context(), "broker"); !errors.Is(err, record.ErrAuthentication) {
			t.Error(err)
		}
	})
}

func TestTokenWithoutExpiryIsNotReused(t *testing.T) {
	var token string
	m := NewMechanism(func(context.Context) (string, time.Time, error) { return token, time.Time{}, nil }, nil)
	for _, token = range []string{"first", "second"} {
		assertToken(t, m, token)
	}
}

func TestClientCredentials(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if id, secret, _ := r.BasicAuth(); id == "app" && secret == "right" && r.FormValue("scope") == "a b" {
			fmt.Fprint(w, `{"access_token":"granted","expires_in":600}`)
			return
		}
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprint(w, `{"error":"invalid_client","error_description":"hunter2 is wrong"}`)
	}))
	defer server.Close()
	fetch := func(secret string) (string, time.Time, error) {
		source, err := NewClientCredentialsSource(server.URL+"/token?key=hunter2", "app", secret, []string{"a", "b"}, nil)
		if err != nil {
			t.Fatal(err)
		}
		return source(t.Context())
	}
	if token, expires, err := fetch("right"); token != "granted" || !expires.After(time.Now()) || err != nil {
		t.Errorf("token = %q, %v, %v", token, expires, err)
	}
	if _, _, err := fetch("hunter2"); err == nil || !strings.Contains(err.Error(), "invalid_client") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("with a wrong secret: %v", err)
	}
}

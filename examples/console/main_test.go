package main

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/hark-go/hark/internal/kafkatest"
)

func TestConsoleShowsTrafficFailuresAndDelayedJobs(t *testing.T) {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	result := make(chan error, 1)
	go func() { result <- run(t.Context(), socket) }()
	t.Cleanup(func() {
		if err := kafkatest.ReceiveValue(t, "the example to end", result); err != nil {
			t.Error(err)
		}
	})
	for path, expected := range map[string]string{
		"":                     "thumbnails",
		"dead-letters":         "card declined",
		"delayed?group=mailer": " scheduled</a>",
		"listeners":            "Oldest unsettled record",
	} {
		kafkatest.WaitUntil(t, expected+" in /"+path, func() bool {
			response, err := http.Get("http://" + socket.Addr().String() + "/ops/kafka/" + path)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			return err == nil && strings.Contains(string(body), expected)
		})
	}
}

package main

import (
	"bytes"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDevServesOnLoopback(t *testing.T) {
	t.Parallel()
	out := startCommand(t, "dev", "--port", "0", "--topic", "orders", "--json")
	out.waitForText(t, "\n")
	var dev struct{ Brokers []string }
	if err := json.Unmarshal([]byte(out.String()), &dev); err != nil {
		t.Fatal(err, out)
	}
	host, port, _ := net.SplitHostPort(dev.Brokers[0])
	if host != "127.0.0.1" {
		t.Fatalf("it listens on %s", dev.Brokers)
	}
	properties := filepath.Join(t.TempDir(), "client.properties")
	if err := os.WriteFile(properties, []byte("bootstrap.servers="+dev.Brokers[0]+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	var printed bytes.Buffer
	runCommandLine(t.Context(), []string{"produce", "orders", "--config", properties}, strings.NewReader("hello"), &printed, &printed)
	runCommandLine(t.Context(), []string{"tail", "orders", "-e", "--config", properties}, nil, &printed, &printed)
	runCommandLine(t.Context(), []string{"dev", "--port", port}, nil, &printed, &printed)
	assertContains(t, printed.String(), "Wrote 1 record", "hello", "choose another --port")
}

// Package browsertest drives headless Chromium in tests, through the DevTools protocol
// on a pipe. It needs no driver program and no library.
//
//	browser := browsertest.Start(t) // skips the test without Chromium
//	tab := browser.OpenTab(t, server.URL)
//	tab.Click("Replay")
//	tab.WaitForText("Finished")
package browsertest

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/hark-go/hark/internal/kafkatest"
)

// Browser is one Chromium process. It is safe for concurrent use.
type Browser struct {
	commands *os.File
	exited   chan struct{} // closed when the browser has closed its pipe

	mu        sync.Mutex // guards the fields below, and writes to commands
	lastID    int
	responses map[int]chan message
	problems  map[string][]string // script errors and policy violations, by session
}

// message is a command, a response or an event.
type message struct {
	ID        int             `json:"id,omitempty"`
	SessionID string          `json:"sessionId,omitempty"`
	Method    string          `json:"method,omitempty"`
	Params    json.RawMessage `json:"params,omitempty"`
	Result    json.RawMessage `json:"result,omitempty"`
	Error     json.RawMessage `json:"error,omitempty"`
}

// Params are the parameters of a DevTools command.
type Params = map[string]any

// Start runs the chromium on PATH until the test ends, or skips the test if there is none.
func Start(t *testing.T) *Browser {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("chromium is not on PATH")
	}
	profileDirectory, err := os.MkdirTemp("", "chromium")
	requireNoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(profileDirectory) }) // a child process may still be writing to it
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-dev-shm-usage", "--remote-debugging-pipe", "--user-data-dir=" + profileDirectory,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root with its sandbox
	}
	commandReader, commandWriter, err := os.Pipe()
	requireNoError(t, err)
	defer commandReader.Close()
	responseReader, responseWriter, err := os.Pipe()
	requireNoError(t, err)
	defer responseWriter.Close()
	process := exec.Command(path, args...)
	process.ExtraFiles = []*os.File{commandReader, responseWriter}
	requireNoError(t, process.Start())

	b := &Browser{commands: commandWriter, exited: make(chan struct{}), responses: map[int]chan message{}, problems: map[string][]string{}}
	go b.runReadLoop(responseReader)
	t.Cleanup(func() {
		commandWriter.Close() // Chromium exits when its pipe closes
		timer := time.AfterFunc(10*time.Second, func() { _ = process.Process.Kill() })
		defer timer.Stop()
		_ = process.Wait()
		responseReader.Close()
		<-b.exited
	})
	return b
}

func (b *Browser) runReadLoop(pipe *os.File) {
	defer close(b.exited)
	for reader := bufio.NewReader(pipe); ; {
		data, err := reader.ReadBytes(0)
		var m message
		if err != nil || json.Unmarshal(data[:len(data)-1], &m) != nil {
			return
		}
		b.dispatchMessage(m)
	}
}

func (b *Browser) dispatchMessage(m message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if response := b.responses[m.ID]; response != nil {
		response <- m
		delete(b.responses, m.ID)
	}
	var logged struct {
		Entry struct{ Source, Level string }
	}
	isViolation := m.Method == "Log.entryAdded" && json.Unmarshal(m.Params, &logged) == nil && logged.Entry.Source == "security" && logged.Entry.Level == "error"
	if isViolation || m.Method == "Runtime.exceptionThrown" {
		b.problems[m.SessionID] = append(b.problems[m.SessionID], string(m.Params))
	}
}

// sendCommand waits for the command's result, and decodes it into result unless that is nil.
func (b *Browser) sendCommand(sessionID, method string, params Params, result any) error {
	response := make(chan message, 1)
	b.mu.Lock()
	b.lastID++
	b.responses[b.lastID] = response
	command := Params{"id": b.lastID, "method": method, "params": params}
	if sessionID != "" {
		command["sessionId"] = sessionID
	}
	data, err := json.Marshal(command)
	if err == nil {
		_, err = b.commands.Write(append(data, 0))
	}
	b.mu.Unlock()
	if err != nil {
		return err
	}
	select {
	case m := <-response:
		if m.Error != nil {
			return fmt.Errorf("%s: %s", method, m.Error)
		}
		if result == nil {
			return nil
		}
		return json.Unmarshal(m.Result, result)
	case <-b.exited:
		return errors.New("chromium has exited")
	case <-time.After(kafkatest.WaitTimeout):
		return fmt.Errorf("%s timed out", method)
	}
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

package sqltest

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"
)

const processVariable = "HARK_TEST_SQL_PROCESS"

// StartProcess runs the test binary again, whose TestMain must call [RunIfProcess]. kill sends
// SIGKILL and waits for the process. It is also called when the test ends.
func StartProcess[Config any](t testing.TB, config Config) (kill func()) {
	t.Helper()
	encoded, err := json.Marshal(config)
	if err != nil {
		t.Fatal(err)
	}
	command := exec.Command(os.Args[0])
	command.Env, command.Stderr = append(os.Environ(), processVariable+"="+string(encoded)), os.Stderr
	if _, err = command.StdinPipe(); err == nil {
		err = command.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	kill = sync.OnceFunc(func() {
		_ = command.Process.Kill() // it may have killed itself
		_ = command.Wait()
	})
	t.Cleanup(kill)
	return kill
}

// RunIfProcess returns at once unless [StartProcess] has started this process. Otherwise
// it calls run, and exits when that returns or the test's process ends.
func RunIfProcess[Config any](run func(Config) error) {
	encoded := os.Getenv(processVariable)
	if encoded == "" {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	var config Config
	err := json.Unmarshal([]byte(encoded), &config)
	if err == nil {
		err = run(config)
	}
	fmt.Fprintln(os.Stderr, "the test's subprocess has ended:", err)
	os.Exit(1)
}

package kafkatest

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// toolRunner is the part of a [Cluster] that runs Kafka's command-line tools.
type toolRunner struct{ *connection }

// RunTool runs one of Kafka's own tools, such as "share-groups", against the cluster and returns its
// standard output. It skips the test on the embedded broker and where Java is missing.
func (r toolRunner) RunTool(name string, args ...string) string {
	r.t.Helper()
	return r.RunToolWithInput("", name, args...)
}

// RunToolWithInput is [Cluster.RunTool] with text on the tool's standard input.
func (r toolRunner) RunToolWithInput(input, name string, args ...string) string {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*WaitTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := r.ToolCommand(ctx, name, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		r.t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

// ToolCommand returns the command that [Cluster.RunTool] would run, for a tool that runs concurrently with the
// test. Its process is the JVM itself, so signals reach the tool.
func (r toolRunner) ToolCommand(ctx context.Context, name string, args ...string) *exec.Cmd {
	r.t.Helper()
	if r.Fake != nil {
		r.t.Skip("Kafka's tools need Apache Kafka: set " + brokersVariable + " (see CONTRIBUTING.md)")
	}
	if _, err := exec.LookPath("java"); err != nil {
		r.t.Skip("Kafka's tools need Java")
	}
	scriptArgs := []string{"tool"}
	if version := os.Getenv("HARK_TEST_KAFKA_VERSION"); version != "" {
		scriptArgs = append(scriptArgs, "--version", version)
	}
	scriptArgs = append(scriptArgs, name, "--bootstrap-server", strings.Join(r.Brokers, ","))
	moduleDirectory, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/hark-go/hark").Output()
	r.requireNoError(err, "find the module's directory")
	return exec.CommandContext(ctx, filepath.Join(strings.TrimSpace(string(moduleDirectory)), "scripts", "kafka"), append(scriptArgs, args...)...)
}

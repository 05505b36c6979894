package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestMigration(t *testing.T) {
	demotest.AssertOutput(t, run, "kafka.Reader:\n  invoice 0\n  invoice 1\nHark:\n  invoice 2\n  invoice 3\n")
}

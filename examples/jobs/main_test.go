package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestJobs(t *testing.T) {
	demotest.AssertOutput(t, run, "invoice: ran after", "report: attempt 1", "reminder: early is false")
}

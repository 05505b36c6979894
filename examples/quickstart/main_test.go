package main

import (
	"strings"
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestQuickstart(t *testing.T) {
	out := demotest.AssertOutput(t, run, "60 jobs on one partition: 59 done, 1 retried, 1 dead-lettered", `-dlt holds {"id":13}`)
	if strings.Contains(out, "did 0 jobs") {
		t.Errorf("a worker got no work:\n%s", out)
	}
}

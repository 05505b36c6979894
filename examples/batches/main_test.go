package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestBatches(t *testing.T) {
	demotest.AssertOutput(t, run, "stored [", "accepted: 5, dead letters: 1")
}

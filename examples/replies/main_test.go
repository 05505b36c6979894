package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestReplies(t *testing.T) {
	demotest.AssertOutput(t, run, "p1 costs 420 cents", "p2 has no quote: the limit is 30 kg")
}

package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestImages(t *testing.T) {
	demotest.AssertOutput(t, run, "wide.png is now (32,8)", "square.png is now (32,32)", "tall.png is now (32,64)", "dead letters: 1")
}

package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestMiddleware(t *testing.T) {
	demotest.AssertOutput(t, run, "calls: 10, pages: 2, dead letters: 0")
}

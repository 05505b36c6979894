package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestExactlyOnce(t *testing.T) {
	demotest.AssertOutput(t, run, "order 3 was rolled back", "4 records made 3 entries of 1000 cents in all")
}

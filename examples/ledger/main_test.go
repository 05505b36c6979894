package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestLedger(t *testing.T) {
	demotest.AssertOutput(t, run, "100 accounts hold 100 cents; 0 overdrafts")
}

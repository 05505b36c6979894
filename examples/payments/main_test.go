package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestPayments(t *testing.T) {
	demotest.AssertOutput(t, run,
		`350}, delivery 1: accept`, `120000}, delivery 1: release`, `120000}, delivery 2: accept`, `-5}, delivery 1: reject`,
		"charged: map[coffee:350 laptop:120000]")
}

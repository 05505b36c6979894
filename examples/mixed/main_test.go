package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestMixed(t *testing.T) {
	demotest.AssertOutput(t, run, "A-1 [placed paid shipped]", "A-2 [placed paid shipped]", "mails sent: 6")
}

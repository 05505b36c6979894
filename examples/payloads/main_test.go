package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestPayloads(t *testing.T) {
	demotest.AssertOutput(t, run, "product p1 is a kettle\nproduct p1 is deleted\nstars: 4\n", `of no known type: "hello"`)
}

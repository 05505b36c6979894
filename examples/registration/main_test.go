package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestRegistration(t *testing.T) {
	demotest.AssertOutput(t, run, "Mail: share group, accepted 2", "Post: consumer group, accepted 2, concurrency 16")
}

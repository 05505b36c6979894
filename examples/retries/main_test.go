package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestRetries(t *testing.T) {
	demotest.AssertOutput(t, run, `"working": attempt 1`, `"broken": attempt 3, from webhooks-retry-500`, `dead letter "broken": 502 Bad Gateway`)
}

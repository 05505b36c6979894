package main

import (
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestSQLite(t *testing.T) {
	demotest.AssertOutput(t, run, `4999 rows for 4999 orders; skipped {"id":4321,"cents":-1}`, "has finished already")
}

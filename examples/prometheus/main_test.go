package main

import (
	"regexp"
	"testing"

	"github.com/hark-go/hark/examples/demo/demotest"
)

func TestPrometheus(t *testing.T) {
	out := demotest.AssertOutput(t, run, "GET /readyz: 200 OK", "GET /metrics: 200 OK")
	for _, series := range []string{
		`hark_records_settled_total\{.*hark_outcome="accept".*\} 3`,
		`hark_dead_letters_total\{.*\} 1`,
		`hark_record_age_seconds_count\{.*\} 4`,
		`messaging_process_duration_seconds_count\{error_type=.*\} 1`,
	} {
		if !regexp.MustCompile(`(?m)^` + series + `$`).MatchString(out) {
			t.Errorf("no series matches %s:\n%s", series, out)
		}
	}
}

package main

import (
	"encoding/xml"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestQuantile(t *testing.T) {
	for _, c := range []struct {
		values      []float64
		q, expected float64
	}{
		{nil, 0.5, 0}, {[]float64{7}, 0.99, 7}, {[]float64{9, 1, 2}, 0.5, 2},
		{[]float64{4, 1, 2, 9}, 0.5, 3}, {[]float64{4, 1, 9}, 0, 1}, {[]float64{4, 1, 9}, 1, 9},
	} {
		if actual := computeQuantile(c.values, c.q); actual != c.expected {
			t.Errorf("quantile(%v, %v) = %v, expected %v", c.values, c.q, actual, c.expected)
		}
	}
}

func TestMetricsCoverOnlyTheWindow(t *testing.T) {
	const s = time.Second
	before := reply{At: s, Busy: 3 * s, Handled: 500, Allocations: 900, cpu: s}
	actual := computeResult(workload{Handlers: 4}, []reply{before, before}, []reply{
		{At: 3 * s, Busy: 11 * s, Handled: 1100, Allocations: 1000, cpu: 2 * s, Latencies: []float64{1, 101}},
		{At: 3 * s, Busy: 7 * s, Handled: 700, Allocations: 1200, cpu: 2 * s},
	})
	expected := result{Window: 2, Rate: 400, Busy: 0.75, Cores: 1, CPU: 2500, Allocations: 0.5, P50: 51, P99: 100, Unevenness: 0.5}
	if actual != expected {
		t.Errorf("actual   %+v\nexpected %+v", actual, expected)
	}
}

func TestBusyTimeIncludesRunningHandlers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandler(job{workload: workload{HandlerTime: 10 * ms}, From: []int64{0}, To: []int64{2}})
		for offset := range int64(2) {
			go func() { _ = h.handleRecord(0, offset, nil) }()
			time.Sleep(6 * ms)
		}
		if busy, n := h.updateBusyTime(0), h.countHandled(); busy != 16*ms || n != 1 {
			t.Errorf("busy for %v with %d handled, expected 16ms with 1", busy, n)
		}
		time.Sleep(time.Second)
	})
}

func TestOnePercentOfRecordsAreSlow(t *testing.T) {
	var slow float64
	for i := range int64(600_000) {
		if hashToPercentile(int32(i%6), i/6) == 0 {
			slow++
		}
	}
	if math.Abs(slow/6000-1) > 0.05 {
		t.Errorf("%v of 600,000 are slow", slow)
	}
}

func TestResultsMergeAndFailedPeerHasNoMetrics(t *testing.T) {
	dir := t.TempDir()
	var results *resultFile
	invoke := func(appendsRuns bool, runs ...result) {
		var err error
		if results, err = openResults(dir, appendsRuns); err != nil {
			t.Fatal(err)
		}
		for _, r := range runs {
			r.Workload = "share-empty"
			results.addResult(r)
		}
		if err := results.writeFile(); err != nil {
			t.Fatal(err)
		}
	}
	invoke(false, result{Peer: "hark", Rate: 1}, result{Peer: "a", Rate: 1000}, result{Peer: "b", Rate: 777})
	invoke(false, result{Peer: "hark", Rate: 2000}, result{Peer: "hark", Rate: 9000})
	invoke(true, result{Peer: "hark", Rate: 3000}, result{Peer: "b", Failure: "lost\none"})
	table, svg := renderMarkdown(results.runs), renderChart(results.runs)
	expected := "| hark | 3,000 | 2,000 to 9,000 (3) | 1.00x |\n| a | 1,000 | 1,000 to 1,000 (1) | 3.00x |\n| b | failed: lost one |\n"
	if !strings.Contains(table, expected) {
		t.Errorf("the table lacks\n%s\n%s", expected, table)
	}
	if err := xml.Unmarshal([]byte(svg), new(struct{})); err != nil || !strings.Contains(svg, ">3,000<") || strings.Contains(svg, ">777<") {
		t.Errorf("the chart is wrong (%v):\n%s", err, svg)
	}
}

func TestRatioPairsTheRunsOfEachRound(t *testing.T) {
	var runs []result
	for _, rates := range [][2]float64{{100, 50}, {200, 400}, {900, 300}} {
		runs = append(runs, result{Workload: "share-empty", Peer: "hark", Rate: rates[0]}, result{Workload: "share-empty", Peer: "a", Rate: rates[1]})
	}
	if table, expected := renderMarkdown(runs), "| a | 300 | 50.0 to 400 (3) | 2.00x |"; !strings.Contains(table, expected) {
		t.Errorf("the table lacks\n%s\n%s", expected, table)
	}
}

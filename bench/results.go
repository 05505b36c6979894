package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// result is one run. A failed run has no metrics. Zero means that a metric does not apply or is
// unknown.
type result struct {
	Workload, Peer string
	Failure        string `json:",omitempty"`

	Window      float64 `json:",omitempty"` // seconds
	Rate        float64 `json:",omitempty"` // records/s
	Busy        float64 `json:",omitempty"` // 0 to 1
	CPU         float64 `json:",omitempty"` // the client's µs a record
	Cores       float64 `json:",omitempty"` // the client's CPU time over the window
	BrokerCores float64 `json:",omitempty"`
	JITCores    float64 `json:",omitempty"` // high if a JVM was not warm
	Memory      float64 `json:",omitempty"` // peak resident bytes
	Allocations float64 `json:",omitempty"` // a record
	P50         float64 `json:",omitempty"` // ms: see README.md
	P99         float64 `json:",omitempty"`
	Unevenness  float64 `json:",omitempty"` // the largest relative deviation of a process's rate from the mean
	Repeats     int64   `json:",omitempty"`

	NetworkRatio float64 `json:",omitempty"` // bytes read for each byte of key and value handled, over the whole run
	FirstStart   float64 `json:",omitempty"` // seconds until the second tenant's first start
}

// computeResult computes the metrics from each worker's totals at the start and the end of a
// window.
func computeResult(w workload, opened, closed []reply) (r result) {
	var rates, latencies []float64
	var allocationRate float64
	workers := float64(len(opened))
	for i, a := range opened {
		b := closed[i]
		window := (b.At - a.At).Seconds()
		rates = append(rates, float64(b.Handled-a.Handled)/window)
		r.Window += window / workers
		r.Rate += rates[i]
		r.Busy += (b.Busy - a.Busy).Seconds() / (window * float64(w.Handlers) * workers)
		r.Cores += (b.cpu - a.cpu).Seconds() / window
		r.JITCores += (b.JITTime - a.JITTime).Seconds() / window
		allocationRate += float64(b.Allocations-a.Allocations) / window
		latencies = append(latencies, b.Latencies...)
	}
	if r.Rate > 0 {
		r.CPU, r.Allocations = 1e6*r.Cores/r.Rate, allocationRate/r.Rate
		for _, rate := range rates {
			r.Unevenness = max(r.Unevenness, math.Abs(rate*workers/r.Rate-1))
		}
	}
	r.P50, r.P99 = computeQuantile(latencies, 0.5), computeQuantile(latencies, 0.99)
	return r
}

// computeQuantile interpolates between the two nearest values. It is zero for none.
func computeQuantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	i, fraction := math.Modf(q * float64(len(sorted)-1))
	low, high := sorted[int(i)], sorted[min(int(i)+1, len(sorted)-1)]
	return low + fraction*(high-low)
}

// resultFile is results.json, a list of result. The harness's main goroutine owns it.
type resultFile struct {
	path        string
	runs        []result
	appendsRuns bool
	isUpdated   map[[2]string]bool // the workloads and peers that this invocation has run
	failedCount int
}

func openResults(dir string, appendsRuns bool) (*resultFile, error) {
	results := &resultFile{path: filepath.Join(dir, "results.json"), appendsRuns: appendsRuns, isUpdated: map[[2]string]bool{}}
	data, err := os.ReadFile(results.path)
	if errors.Is(err, fs.ErrNotExist) {
		return results, os.MkdirAll(dir, 0o755)
	}
	if err == nil {
		err = json.Unmarshal(data, &results.runs)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", results.path, err)
	}
	return results, nil
}

func (b *resultFile) addResult(r result) {
	if pair := [2]string{r.Workload, r.Peer}; !b.appendsRuns && !b.isUpdated[pair] {
		b.isUpdated[pair] = true
		b.runs = slices.DeleteFunc(b.runs, func(old result) bool { return old.Workload == r.Workload && old.Peer == r.Peer })
	}
	b.runs = append(b.runs, r)
	if r.Failure != "" {
		b.failedCount++
		log.Printf("%s, %s: FAILED: %s", r.Workload, r.Peer, r.Failure)
		return
	}
	log.Printf("%s, %s: %s records/s, %s µs of CPU each", r.Workload, r.Peer, formatNumber(r.Rate), formatNumber(r.CPU))
}

func (b *resultFile) writeFile() error {
	data, err := json.MarshalIndent(b.runs, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(b.path, append(data, '\n'), 0o644)
}

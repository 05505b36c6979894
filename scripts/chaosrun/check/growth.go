package check

import (
	"fmt"
	"slices"
)

// Usage is a sample of a worker process's resource usage.
type Usage struct {
	Heap        int // live bytes, after a collection
	Peak        int // bytes obtained from the operating system
	Goroutines  int
	Descriptors int
}

// DetectGrowth compares the last fifth of evenly spaced samples with the second fifth; the first is
// warm-up. It returns a summary of the medians, and whether any has grown.
func DetectGrowth(samples []Usage) (summary string, hasGrown bool) {
	n := len(samples) / 5
	if n == 0 {
		return "too few samples", true
	}
	for _, m := range []struct {
		name      string
		getValue  func(Usage) int
		tolerance int
	}{
		{"heap KiB", func(u Usage) int { return u.Heap >> 10 }, 512},
		{"goroutines", func(u Usage) int { return u.Goroutines }, 4},
		{"descriptors", func(u Usage) int { return u.Descriptors }, 2},
	} {
		early, late := computeMedian(samples[n:2*n], m.getValue), computeMedian(samples[len(samples)-n:], m.getValue)
		summary += fmt.Sprintf("  %s %d to %d", m.name, early, late)
		hasGrown = hasGrown || late > early+early/10+m.tolerance
	}
	return summary, hasGrown
}

func computeMedian(samples []Usage, getValue func(Usage) int) int {
	values := make([]int, len(samples))
	for i, s := range samples {
		values[i] = getValue(s)
	}
	slices.Sort(values)
	return values[len(values)/2]
}

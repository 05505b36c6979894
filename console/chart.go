package console

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hark-go/hark/internal/admin/overview"
)

// A chart's SVG coordinates are percentages of its width and height.
const (
	maxChartPoints     = 150
	maxSparklinePoints = 30
)

// chart is a plot of samples over time.
type chart struct {
	Title      string
	Series     []chartSeries
	YLabels    []string // from the top
	XLabels    []string
	Tooltips   []chartTooltip
	HasSamples bool
}

type chartSeries struct {
	Name, Class, Latest string
	Line, Area          string // SVG points
}

type chartTooltip struct{ X, Width, Text string }

// metric selects and formats one figure of a sample.
type metric struct {
	name, class string
	getValue    func(overview.Sample) (value float64, isKnown bool)
	format      func(float64) string
}

var (
	lagMetric = metric{"Lag", "primary", func(s overview.Sample) (float64, bool) {
		if s.Lag == nil {
			return 0, false
		}
		return float64(*s.Lag), true
	}, func(lag float64) string { return formatNumber(int64(lag)) }}
	rateMetric         = metric{"Finished", "primary", func(s overview.Sample) (float64, bool) { return s.Rate, s.HasRates }, formatRate}
	incomingRateMetric = metric{"Incoming", "secondary", func(s overview.Sample) (float64, bool) { return s.IncomingRate, s.HasRates }, formatRate}
)

// buildChart plots at most maxPoints samples of history, of those in which the first of metrics is known.
// The y-axis reaches at least minTop.
func buildChart(title string, history []overview.Sample, maxPoints int, minTop float64, metrics ...metric) chart {
	samples := selectSamples(history, metrics[0], maxPoints)
	c := chart{Title: title, HasSamples: len(samples) > 1}
	if !c.HasSamples {
		return c
	}
	highest := minTop
	for _, sample := range samples {
		for _, m := range metrics {
			value, _ := m.getValue(sample)
			highest = max(highest, value)
		}
	}
	top, start, end := roundUpAxis(highest), samples[0].Time, samples[len(samples)-1].Time
	computeX := func(s overview.Sample) float64 {
		return 100 * float64(s.Time.Sub(start)) / float64(max(end.Sub(start), 1))
	}
	c.YLabels = []string{formatCompact(top), formatCompact(top / 2), "0"}
	for _, t := range []time.Time{start, start.Add(end.Sub(start) / 2), end} {
		c.XLabels = append(c.XLabels, t.UTC().Format(time.TimeOnly))
	}
	c.XLabels[2] += " UTC"
	width := 100 / float64(len(samples)-1)
	for _, sample := range samples {
		c.Tooltips = append(c.Tooltips, chartTooltip{fmt.Sprintf("%.1f", computeX(sample)-width/2), fmt.Sprintf("%.1f", width), sample.Time.UTC().Format("15:04:05 UTC")})
	}
	for _, m := range metrics {
		series := chartSeries{Name: m.name, Class: m.class}
		points := make([]string, len(samples))
		for i, sample := range samples {
			value, _ := m.getValue(sample)
			points[i], series.Latest = fmt.Sprintf("%.1f,%.1f", computeX(sample), 100-100*value/top), m.format(value)
			c.Tooltips[i].Text += "\n" + m.name + ": " + series.Latest
		}
		series.Line = strings.Join(points, " ")
		series.Area = "0,100 " + series.Line + " 100,100"
		c.Series = append(c.Series, series)
	}
	return c
}

// buildSparkline shows as flat the lag that comes and goes between two commits.
func buildSparkline(history []overview.Sample) chart {
	const inputSeconds = 15
	return buildChart("", history, maxSparklinePoints, inputSeconds*history[len(history)-1].Rate, lagMetric)
}

// selectSamples returns evenly spaced samples that end with the latest.
func selectSamples(history []overview.Sample, m metric, maxPoints int) (samples []overview.Sample) {
	step := len(history)/maxPoints + 1
	for i := len(history) - 1; i >= 0; i -= step {
		if _, isKnown := m.getValue(history[i]); isKnown {
			samples = append(samples, history[i])
		}
	}
	slices.Reverse(samples)
	return samples
}

// roundUpAxis returns a round value of at least highest and 10, whose half is also round.
func roundUpAxis(highest float64) float64 {
	magnitude := math.Pow(10, math.Floor(math.Log10(max(highest, 10))))
	for _, factor := range []float64{1, 2, 3, 4, 6, 8} {
		if factor*magnitude >= highest {
			return factor * magnitude
		}
	}
	return 10 * magnitude
}

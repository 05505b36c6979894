package main

import (
	"cmp"
	"fmt"
	"html"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// peerResults is all the runs of one peer in one workload.
type peerResults struct {
	peer string
	runs []result
}

func groupByPeer(runs []result, w workload) (all []peerResults) {
	byPeer := map[string][]result{}
	for _, r := range runs {
		if r.Workload == w.Name {
			byPeer[r.Peer] = append(byPeer[r.Peer], r)
		}
	}
	for _, peer := range slices.SortedFunc(maps.Keys(byPeer), comparePeerNames) {
		all = append(all, peerResults{peer, byPeer[peer]})
	}
	return all
}

// firstFailure returns the failure of the first failed run, or "". A peer with a failed run has no
// metrics.
func (s peerResults) firstFailure() (reason string) {
	for _, r := range s.runs {
		reason = cmp.Or(reason, r.Failure)
	}
	return reason
}

func (s peerResults) computeQuantile(m metric, q float64) float64 {
	if s.firstFailure() != "" {
		return 0
	}
	var values []float64
	for _, r := range s.runs {
		values = append(values, m.getValue(r))
	}
	return computeQuantile(values, q)
}

type metric struct {
	title      string
	getValue   func(result) float64
	showsRatio bool // show it as a multiple of Hark's too
}

var (
	rateMetric    = metric{"Records/s", func(r result) float64 { return r.Rate }, false}
	latencyMetric = metric{"p99 ms", func(r result) float64 { return r.P99 }, false}
	coreMetric    = metric{"Client % of a core", func(r result) float64 { return 100 * r.Cores }, false}

	medianLatencyMetric = metric{"p50 ms", func(r result) float64 { return r.P50 }, false}
	firstStartMetric    = metric{"First start s", func(r result) float64 { return r.FirstStart }, false}
	busyMetric          = metric{"Busy %", func(r result) float64 { return 100 * r.Busy }, false}
	cpuMetric           = metric{"CPU µs a record", func(r result) float64 { return r.CPU }, true}
	networkMetric       = metric{"Bytes read a byte handled", func(r result) float64 { return r.NetworkRatio }, false}
	memoryMetric        = metric{"Peak MiB", func(r result) float64 { return r.Memory / (1 << 20) }, true}
	jitMetric           = metric{"JIT active %", func(r result) float64 { return 100 * r.JITCores }, false}

	otherMetrics = []metric{
		rateMetric,
		firstStartMetric,
		medianLatencyMetric,
		latencyMetric,
		busyMetric,
		{"Furthest from an equal part %", func(r result) float64 { return 100 * r.Unevenness }, false},
		cpuMetric,
		{"Allocations a record", func(r result) float64 { return r.Allocations }, false},
		networkMetric,
		memoryMetric,
		coreMetric,
		jitMetric,
		{"Broker % of a core", func(r result) float64 { return 100 * r.BrokerCores }, false},
		{"Repeats", func(r result) float64 { return float64(r.Repeats) }, false},
		{"Window s", func(r result) float64 { return r.Window }, false},
	}
)

// selectPrimaryMetric returns the metric by which the peers of w are compared.
func selectPrimaryMetric(w workload) metric {
	switch {
	case w.Rate > 0:
		return latencyMetric
	case !w.Live:
		return rateMetric
	}
	return coreMetric
}

// formatNumber keeps three significant digits.
func formatNumber(v float64) string {
	if v == 0 {
		return "–"
	}
	digits := int(math.Floor(math.Log10(math.Abs(v)))) - 2
	if digits < 0 {
		return fmt.Sprintf("%.*f", min(-digits, 3), v)
	}
	return humanize.Commaf(math.Round(v/math.Pow10(digits)) * math.Pow10(digits))
}

func formatRatio(a, b float64) string {
	if a == 0 || b == 0 {
		return "–"
	}
	return formatNumber(a/b) + "x"
}

func writeRow(b *strings.Builder, cells []string) {
	fmt.Fprintf(b, "| %s |\n", strings.Join(cells, " | "))
}

// findHarkResults returns the runs of plain Hark from the result of groupByPeer, or the zero value.
func findHarkResults(all []peerResults) peerResults {
	if all[0].peer == "hark" {
		return all[0]
	}
	return peerResults{}
}

// formatComparison returns three cells for m: the median, the range, and hark ÷ s.
func (s peerResults) formatComparison(m metric, hark peerResults) []string {
	return []string{
		formatNumber(s.computeQuantile(m, 0.5)),
		fmt.Sprintf("%s to %s (%d)", formatNumber(s.computeQuantile(m, 0)), formatNumber(s.computeQuantile(m, 1)), len(s.runs)),
		s.formatPairedRatio(m, hark),
	}
}

// formatPairedRatio returns the median of hark ÷ s over the rounds, which a drift in the machine's
// speed affects least. Unless both have a result in every round, it is the ratio of their medians.
func (s peerResults) formatPairedRatio(m metric, hark peerResults) string {
	if len(s.runs) != len(hark.runs) || s.computeQuantile(m, 0) == 0 || hark.computeQuantile(m, 0) == 0 {
		return formatRatio(hark.computeQuantile(m, 0.5), s.computeQuantile(m, 0.5))
	}
	ratios := make([]float64, len(s.runs))
	for i := range ratios {
		ratios[i] = m.getValue(hark.runs[i]) / m.getValue(s.runs[i])
	}
	return formatRatio(computeQuantile(ratios, 0.5), 1)
}

// renderMarkdown returns a table of medians for each workload that has runs.
func renderMarkdown(runs []result) string {
	var b strings.Builder
	row := func(cells []string) { writeRow(&b, cells) }
	for _, w := range workloads {
		all := groupByPeer(runs, w)
		if len(all) == 0 {
			continue
		}
		hark := findHarkResults(all)
		primary := selectPrimaryMetric(w)
		shown := slices.DeleteFunc(slices.Clone(otherMetrics), func(m metric) bool {
			return m.title == primary.title || !slices.ContainsFunc(all, func(s peerResults) bool { return s.computeQuantile(m, 0.5) != 0 })
		})
		titles := []string{"Peer", primary.title, "Range (runs)", "Hark ÷ peer"}
		for _, m := range shown {
			titles = append(titles, m.title)
		}
		fmt.Fprintf(&b, "### %s (`%s`)\n\n", w.Description, w.Name)
		row(titles)
		row(append([]string{"---"}, slices.Repeat([]string{"--:"}, len(titles)-1)...))
		for _, s := range all {
			if reason := s.firstFailure(); reason != "" {
				row([]string{s.peer, "failed: " + strings.Join(strings.Fields(strings.ReplaceAll(reason, "|", " ")), " ")})
				continue
			}
			cells := append([]string{s.peer}, s.formatComparison(primary, hark)...)
			for _, m := range shown {
				cell := formatNumber(s.computeQuantile(m, 0.5))
				if m.showsRatio && s.peer != hark.peer && hark.computeQuantile(m, 0.5) > 0 {
					cell += " (" + formatRatio(s.computeQuantile(m, 0.5), hark.computeQuantile(m, 0.5)) + ")"
				}
				cells = append(cells, cell)
			}
			row(cells)
		}
		b.WriteString("\n")
	}
	return b.String()
}

// renderChart draws each peer's median as a bar and its range as a line, for the
// backlog workloads that are open to all peers.
func renderChart(runs []result) string {
	const leftMargin, maxBarWidth, rowHeight = 190.0, 470.0, 20
	var b strings.Builder
	y := 4
	for _, w := range workloads {
		all := groupByPeer(runs, w)
		if len(all) == 0 || w.HarkAndFranzOnly || w.Live || w.Rate > 0 {
			continue
		}
		maxRate := math.SmallestNonzeroFloat64
		for _, s := range all {
			maxRate = max(maxRate, s.computeQuantile(rateMetric, 1))
		}
		y += rowHeight
		fmt.Fprintf(&b, `<text x="12" y="%d" font-weight="bold">%s (records/s)</text>`+"\n", y, html.EscapeString(w.Description))
		for _, s := range all {
			y += rowHeight
			x := func(q float64) float64 { return leftMargin + maxBarWidth*(s.computeQuantile(rateMetric, q)/maxRate) }
			color, label := "#a8b0b9", formatNumber(s.computeQuantile(rateMetric, 0.5))
			if isHark(s.peer) {
				color = "#1f77d0"
			}
			if s.firstFailure() != "" {
				label = "failed"
			}
			fmt.Fprintf(&b, `<text x="%.0f" y="%d" text-anchor="end">%s</text>`, leftMargin-8, y, html.EscapeString(s.peer))
			fmt.Fprintf(&b, `<rect x="%.0f" y="%d" width="%.1f" height="14" fill="%s"/>`, leftMargin, y-12, x(0.5)-leftMargin, color)
			fmt.Fprintf(&b, `<path d="M%.1f %dH%.1f" stroke="#222"/><text x="%.1f" y="%d">%s</text>`+"\n", x(0), y-5, x(1), x(1)+6, y, label)
		}
		y += rowHeight / 2
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="760" height="%d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, y+4, &b)
}

package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// tableBlock matches a generated table of a Markdown page. Group 1 is its first line,
// and group 2 the regular expression of its workloads.
var tableBlock = regexp.MustCompile(`(?s)(<!-- bench: (\S+) -->\n).*?<!-- /bench -->`)

// summaryMetrics are the columns of a generated table, where any of its rows has a value.
var summaryMetrics = []metric{firstStartMetric, medianLatencyMetric, latencyMetric, busyMetric, cpuMetric, networkMetric, memoryMetric, jitMetric}

// updatePage rewrites the generated tables of the Markdown file at path. It keeps a table whose workloads have no runs.
func updatePage(path string, runs []result) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	updated := tableBlock.ReplaceAllStringFunc(string(page), func(block string) string {
		groups := tableBlock.FindStringSubmatch(block)
		selected, compileErr := regexp.Compile("^(?:" + groups[2] + ")$")
		if compileErr != nil {
			err = fmt.Errorf("%s: %w", path, compileErr)
			return block
		}
		matching := slices.DeleteFunc(slices.Clone(runs), func(r result) bool { return !selected.MatchString(r.Workload) })
		if len(matching) == 0 {
			return block
		}
		return groups[1] + renderSummary(matching) + "<!-- /bench -->"
	})
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(updated), 0o644)
}

// renderSummary returns one table of medians for all workloads that have runs.
func renderSummary(runs []result) string {
	hasValue := func(m metric) bool {
		return slices.ContainsFunc(runs, func(r result) bool { return m.getValue(r) != 0 })
	}
	shown := slices.DeleteFunc(slices.Clone(summaryMetrics), func(m metric) bool { return !hasValue(m) })
	hasRate := hasValue(rateMetric)
	titles := []string{"Workload", "Peer"}
	if hasRate {
		titles = append(titles, rateMetric.title, "Range (runs)", "Hark ÷ peer")
	}
	for _, m := range shown {
		titles = append(titles, m.title)
	}
	var b strings.Builder
	writeRow(&b, titles)
	writeRow(&b, append([]string{"---", "---"}, slices.Repeat([]string{"--:"}, len(titles)-2)...))
	for _, w := range workloads {
		all, name := groupByPeer(runs, w), "`"+w.Name+"`"
		for _, s := range all {
			cells := []string{name, s.peer}
			name = ""
			if s.firstFailure() != "" {
				writeRow(&b, append(cells, "failed"))
				continue
			}
			if hasRate {
				cells = append(cells, s.formatComparison(rateMetric, findHarkResults(all))...)
			}
			for _, m := range shown {
				cells = append(cells, formatNumber(s.computeQuantile(m, 0.5)))
			}
			writeRow(&b, cells)
		}
	}
	return b.String()
}

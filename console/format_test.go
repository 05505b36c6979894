package console

import (
	"math"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/hark-go/hark/internal/admin/overview"
)

func TestFormats(t *testing.T) {
	now := time.Now()
	for _, pair := range [][2]string{
		{formatNumber((*int64)(nil)), "–"},
		{formatCount(new(int64(1200)), "entry"), "1,200 entries"},
		{formatCount(1, "entry"), "1 entry"},
		{formatRate(0.01), "0.1/s"},
		{formatRate(1234.6), "1,235/s"},
		{formatCompact(1500), "1.5k"},
		{formatRelativeTime(now.Add(3*time.Hour), now), "in 3 h"},
		{formatRelativeTime(now.Add(-90*time.Second), now), "90 s ago"},
		{formatText("a\u202eb\xff"), `a\u202eb\xff`},
	} {
		if pair[0] != pair[1] {
			t.Errorf("got %q, expected %q", pair[0], pair[1])
		}
	}
}

func TestChartScalesSamplesAndOmitsUnknownOnes(t *testing.T) {
	start := time.Unix(0, 0)
	history := []overview.Sample{
		{Time: start, Lag: new(int64(0))}, {Time: start.Add(time.Second)},
		{Time: start.Add(3 * time.Second), Lag: new(int64(1500))}, {Time: start.Add(4 * time.Second), Lag: new(int64(1000))},
	}
	c := buildChart("Lag", history, maxChartPoints, 0, lagMetric)
	if c.Series[0].Line != "0.0,100.0 75.0,25.0 100.0,50.0" || c.YLabels[0] != "2k" || c.Series[0].Latest != "1,000" {
		t.Errorf("the chart is %+v", c)
	}
}

// computeLuminance follows WCAG 2 for a colour such as "4f46e5".
func computeLuminance(color string) (luminance float64) {
	for i, weight := range []float64{0.2126, 0.7152, 0.0722} {
		channel, _ := strconv.ParseUint(color[2*i:2*i+2], 16, 8)
		linear := float64(channel) / 255 / 12.92
		if channel > 10 {
			linear = math.Pow((float64(channel)/255+0.055)/1.055, 2.4)
		}
		luminance += weight * linear
	}
	return luminance
}

func TestTextColorsHaveSufficientContrast(t *testing.T) {
	sheet, err := files.ReadFile("assets/console.css")
	if err != nil {
		t.Fatal(err)
	}
	colors := map[string][]string{} // the light and the dark value
	for _, match := range regexp.MustCompile(`--([a-z-]+): #(\w{6})`).FindAllStringSubmatch(string(sheet), -1) {
		colors[match[1]] = append(colors[match[1]], match[2])
	}
	pairs := [][2]string{{"on-accent", "accent"}, {"on-accent", "danger"}, {"critical", "subtle"}}
	for _, tone := range []string{"good", "warning", "critical", "info", "neutral"} {
		pairs = append(pairs, [2]string{tone, tone + "-fill"}, [2]string{"text", tone + "-fill"})
	}
	for _, background := range []string{"page", "surface", "subtle", "info-fill"} {
		pairs = append(pairs, [2]string{"text", background}, [2]string{"muted", background}, [2]string{"link", background})
	}
	for _, pair := range pairs {
		for i, scheme := range []string{"light", "dark"} {
			a, b := computeLuminance(colors[pair[0]][i])+0.05, computeLuminance(colors[pair[1]][i])+0.05
			if contrast := max(a/b, b/a); contrast < 4.5 {
				t.Errorf("%s on %s has a contrast of %.1f in the %s scheme", pair[0], pair[1], contrast, scheme)
			}
		}
	}
}

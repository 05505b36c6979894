package produce

import (
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestLineScannerSplitsByFormat(t *testing.T) {
	t.Parallel()
	const input = "a\r\nb\rc\n\nd"
	for format, expected := range map[Format][]string{
		FormatLines: {"a", "b", "c", "", "d"},
		FormatRaw:   {"a\r", "b\rc", "", "d"},
		FormatWhole: {input},
	} {
		scanner := newLineScanner(iotest.OneByteReader(strings.NewReader(input)), format)
		var actual []string
		for scanner.Scan() {
			actual = append(actual, scanner.Text())
		}
		if scanner.Err() != nil || !slices.Equal(actual, expected) {
			t.Errorf("%s: lines are %q, expected %q: %v", format, actual, expected, scanner.Err())
		}
	}
}

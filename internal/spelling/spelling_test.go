package spelling

import "testing"

func TestComputeEditDistance(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		a, b     string
		expected int
	}{
		{"", "", 0},
		{"", "key", 3},
		{"topic", "topic", 0},
		{"topic", "topics", 1},
		{"rack", "rank", 1},
		{"client", "clinet", 1},
		{"bootstrapservers", "boostrapsevers", 2},
		{"kitten", "sitting", 3},
	} {
		for _, pair := range [][2]string{{test.a, test.b}, {test.b, test.a}} {
			if actual := ComputeEditDistance(pair[0], pair[1]); actual != test.expected {
				t.Errorf("distance of %q = %d, expected %d", pair, actual, test.expected)
			}
		}
	}
}

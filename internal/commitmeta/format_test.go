package commitmeta

import (
	"os"
	"testing"
)

// Only decoding is pinned, since the output of compress/flate may change.
func TestGoldenCompressedFormat(t *testing.T) {
	metadata, err := os.ReadFile("testdata/hark2.txt")
	if err != nil {
		t.Fatal(err)
	}
	expected := selectUnfinished(10_000, func(offset int64) bool { return offset >= 7 && offset < 3500 || offset == 9000 })
	if actual := Parse(7, string(metadata)); !actual.Equal(expected) {
		t.Errorf("parsed %d unfinished offsets below %d", len(actual.Unfinished), actual.UpperBound)
	}
	for length := range metadata {
		if truncated := Parse(7, string(metadata[:length])); truncated.Covers(7) || truncated.Covers(3499) || truncated.Covers(9000) {
			t.Fatalf("the first %d bytes cover an unfinished offset", length)
		}
	}
}

func TestGoldenSubscriptionTag(t *testing.T) {
	for expected, actual := range map[string]string{
		"hark-subscription1:6eb88dd259af6b9e": SubscriptionTag("", []string{"a", "b"}),
		"hark-subscription1:e39541c10e8fa9b8": SubscriptionTag(`orders\..*`, nil),
	} {
		if actual != expected || !IsSubscriptionTag(actual) || !Parse(7, actual).Equal(Checkpoint{UpperBound: 7}) {
			t.Errorf("tag %q, expected %q", actual, expected)
		}
	}
}

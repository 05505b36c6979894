package consumer

import "testing"

func TestThrottledFetchSizerShrinksAndRecovers(t *testing.T) {
	var sizer throttledFetchSizer
	sizer.observeResponse(1<<20, false)
	for _, expected := range []int{1 << 19, 1 << 18, 1 << 17} {
		sizer.observeResponse(0, true)
		if actual := sizer.maxBytes(); actual != expected {
			t.Fatalf("limit %d, expected %d", actual, expected)
		}
	}
	for range 100 {
		sizer.observeResponse(1<<20, false)
	}
	if actual := sizer.maxBytes(); actual != unlimited {
		t.Errorf("limit %d after 100 unthrottled fetches, expected none", actual)
	}
}

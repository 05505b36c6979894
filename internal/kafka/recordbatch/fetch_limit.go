package recordbatch

import "time"

const (
	minFetchLimit = 1 << 20
	maxFetchLimit = 32 << 20
)

// FetchLimit limits a fetch to about 2 seconds of transfer time. A fetch that is too
// large for the bandwidth times out repeatedly, and in a share group increments the
// delivery count of all its records. Start with the zero value, also after a
// failure. It is not safe for concurrent use.
type FetchLimit struct{ bytes int }

// Bytes returns the maximum size of the next fetch.
func (c *FetchLimit) Bytes() int { return max(c.bytes, minFetchLimit) }

// Observe records a response's size and transferTime, which excludes its wait for
// records.
func (c *FetchLimit) Observe(bytes int, transferTime time.Duration) {
	if transferTime < time.Second {
		c.bytes = min(2*c.Bytes(), maxFetchLimit)
	} else {
		c.bytes = min(int(2*float64(bytes)/transferTime.Seconds()), maxFetchLimit)
	}
}

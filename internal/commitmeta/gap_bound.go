package commitmeta

// CountFitting returns a number of offsets that a [GapMeter] accepts if the last is at most
// span above the first, however they are spread. It is negative for a very large span.
func CountFitting(span int64) int64 {
	return 1 + maxGapBytes - span/128 // a gap takes at most 1 + gap/128 bytes
}

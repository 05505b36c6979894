package commitmeta

import (
	"math"
	"time"
)

const (
	markerFormat, snoozeFormat = "hark3", "hark4"

	// maxMarkerBytes is the size limit of a marker's scores and snoozes. They take their space from the gaps.
	maxMarkerBytes = 1500

	// MaxStartCount is where [Marker.StartCount] saturates.
	MaxStartCount = 999

	// maxUnixSeconds is in the year 10,000.
	maxUnixSeconds = 253_402_300_800
)

// Marker is the part of a commit from which a partition's next owner learns of
// crashes and of snoozes. The zero value is no marker. Markers are comparable.
type Marker struct {
	// StartCount is how many owners in a row have begun to handle records, and have
	// neither made lasting progress nor revoked the partition.
	StartCount int

	scores offsetValues

	firstDue int64        // the earliest due time of snoozes, in Unix seconds
	snoozes  offsetValues // seconds after firstDue
}

// NewMarker returns a marker with the crash scores of records, by offset. It omits
// the highest offsets if they do not fit. startCount is positive.
func NewMarker(startCount int, scores map[int64]int) Marker {
	return Marker{StartCount: min(startCount, MaxStartCount), scores: encodeValues(scores, maxMarkerBytes)}
}

// DecodeScores returns the crash scores by offset, or nil if there are none or they are corrupt.
func (m Marker) DecodeScores() map[int64]int { return decodeValues[int](m.scores, math.MaxInt16) }

// WithSnoozes returns m with the due times of records, by offset, which it rounds up
// to seconds. It omits the highest offsets if they do not fit.
func (m Marker) WithSnoozes(dueTimes map[int64]time.Time) Marker {
	if len(dueTimes) == 0 {
		return m
	}
	seconds := make(map[int64]int64, len(dueTimes))
	m.firstDue = maxUnixSeconds
	for offset, due := range dueTimes {
		seconds[offset] = due.Add(time.Second - 1).Unix()
		m.firstDue = min(m.firstDue, seconds[offset])
	}
	for offset := range seconds {
		seconds[offset] -= m.firstDue
	}
	m.snoozes = encodeValues(seconds, maxMarkerBytes-len(m.scores))
	return m
}

// DecodeSnoozes returns the due times by offset, or nil if there are none or they are corrupt.
func (m Marker) DecodeSnoozes() (dueTimes map[int64]time.Time) {
	for offset, seconds := range decodeValues[int64](m.snoozes, maxUnixSeconds) {
		if dueTimes == nil {
			dueTimes = map[int64]time.Time{}
		}
		dueTimes[offset] = time.Unix(m.firstDue+seconds, 0)
	}
	return dueTimes
}

// EncodeWith is [Checkpoint.Encode] for a commit that also has m. fallback is the
// metadata of a checkpoint with no unfinished offset.
//
// A marker is the prefixes "hark3:<start count>:<scores>:" and "hark4:<first due time>:<snoozes>:",
// in that order. Each may be absent.
func (m Marker) EncodeWith(c Checkpoint, fallback string) (metadata string, encoded Checkpoint) {
	metadata, encoded = c.encodeWithin(maxGapBytes - len(m.scores) - len(m.snoozes))
	if metadata == "" {
		metadata = fallback
	}
	if m.snoozes != "" {
		metadata = formatPrefix(snoozeFormat, m.firstDue, m.snoozes) + metadata
	}
	if m.StartCount > 0 {
		metadata = formatPrefix(markerFormat, int64(m.StartCount), m.scores) + metadata
	}
	return metadata, encoded
}

// CutMarker returns the marker of metadata and the rest. Metadata with no valid marker is all rest.
func CutMarker(metadata string) (m Marker, rest string) {
	startCount, scores, rest := cutPrefix(metadata, markerFormat, MaxStartCount)
	firstDue, snoozes, rest := cutPrefix(rest, snoozeFormat, maxUnixSeconds)
	return Marker{int(startCount), scores, firstDue, snoozes}, rest
}

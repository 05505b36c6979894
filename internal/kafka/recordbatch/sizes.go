package recordbatch

import "encoding/binary"

// Sizes describes the batches of one partition in a fetch response.
type Sizes struct {
	CompleteBytes  int // of the complete batches
	LargestBytes   int // of the largest complete batch
	TruncatedBytes int // the full size of the truncated last batch, or zero if that is unknown
	BatchCount     int
	RecordCount    int
}

// MeasureBatches reads only the headers of data, and does not validate them.
func MeasureBatches(data []byte) (s Sizes) {
	for raw := range Batches(data) {
		s.CompleteBytes += len(raw)
		s.LargestBytes = max(s.LargestBytes, len(raw))
		s.BatchCount++
		s.RecordCount += max(countRecords(raw), 1)
	}
	if rest := data[s.CompleteBytes:]; len(rest) >= lengthEnd {
		s.TruncatedBytes = lengthEnd + int(min(binary.BigEndian.Uint32(rest[lengthIndex:]), maxFetchLimit))
	}
	return s
}

// countRecords returns the record count in the header of raw, or zero for a legacy message set.
func countRecords(raw []byte) int {
	if raw[magicIndex] != 2 || len(raw) < recordsIndex {
		return 0
	}
	return min(int(binary.BigEndian.Uint32(raw[recordCountIndex:])), len(raw))
}

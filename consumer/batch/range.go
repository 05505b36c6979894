package batch

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/hark-go/hark/listener"
)

// formatVersion is the version of everything that a job stores.
const formatVersion = 1

// jobRange is Plan.Range, parsed. It never changes.
type jobRange struct {
	Version   int                   `json:"version"`
	Requested string                `json:"asked"` // Config.describeRange of the first run
	Topics    map[string]topicRange `json:"topics"`
}

type topicRange struct {
	ID         uuid.UUID     `json:"id"` // zero if the cluster reported none
	Partitions []offsetRange `json:"partitions"`
}

// offsetRange is the offsets in [Start, End).
type offsetRange struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

func (r offsetRange) countOffsets() int64 { return r.End - r.Start }

// resumeOffset returns the offset of c, clamped to r.
func (r offsetRange) resumeOffset(c Checkpoint) int64 { return min(max(c.Offset, r.Start), r.End) }

// unmarshalState decodes stored JSON of formatVersion into target. Its error wraps [ErrState].
func unmarshalState(data []byte, target any) error {
	var header struct{ Version int }
	err := json.Unmarshal(data, &header)
	if err == nil && header.Version != formatVersion {
		err = fmt.Errorf("it has format %d and this release reads format %d: use the release that wrote it", header.Version, formatVersion)
	}
	if err == nil {
		err = json.Unmarshal(data, target)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrState, err)
	}
	return nil
}

func parseJobRange(text string) (jobRange, error) {
	var r jobRange
	if err := unmarshalState([]byte(text), &r); err != nil {
		return jobRange{}, err
	}
	isValid, totalSize := len(r.Topics) > 0, int64(0)
	for _, topic := range r.Topics {
		isValid = isValid && len(topic.Partitions) > 0
		for _, offsets := range topic.Partitions {
			isValid = isValid && 0 <= offsets.Start && offsets.Start <= offsets.End && offsets.countOffsets() <= math.MaxInt64-totalSize
			totalSize += offsets.countOffsets()
		}
	}
	if !isValid {
		return jobRange{}, fmt.Errorf("%w: its range is corrupt", ErrState)
	}
	return r, nil
}

// String returns the stored form of r.
func (r jobRange) String() string {
	text, _ := json.Marshal(r) // it holds only numbers and strings
	return string(text)
}

// findOffsets returns an empty range for a partition that was added after the job's first start.
func (r jobRange) findOffsets(tp listener.TopicPartition) offsetRange {
	if partitions := r.Topics[tp.Topic].Partitions; int(tp.Partition) < len(partitions) {
		return partitions[tp.Partition]
	}
	return offsetRange{}
}

// allPartitions iterates over the partitions of r, in no particular order.
func (r jobRange) allPartitions(yield func(listener.TopicPartition, offsetRange) bool) {
	for name, topic := range r.Topics {
		for partition, offsets := range topic.Partitions {
			if !yield(listener.TopicPartition{Topic: name, Partition: int32(partition)}, offsets) {
				return
			}
		}
	}
}

func (r jobRange) selectPartitions(isSelected func(listener.TopicPartition) bool) (partitions []listener.TopicPartition) {
	for tp := range r.allPartitions {
		if isSelected(tp) {
			partitions = append(partitions, tp)
		}
	}
	return partitions
}

// describeRange returns the range that c requests. The text is stored and compared, so it must not change.
func (c *Config) describeRange() string {
	from, until := "the beginning", "the end"
	if !c.From.IsZero() {
		from = c.From.UTC().Format(time.RFC3339Nano)
	}
	if !c.Until.IsZero() {
		until = c.Until.UTC().Format(time.RFC3339Nano)
	}
	parts := []string{"from " + from + " until " + until}
	for tp, offset := range c.Offsets {
		parts = append(parts, fmt.Sprintf("%s from offset %d", tp, offset))
	}
	slices.Sort(parts[1:])
	return strings.Join(parts, ", ")
}

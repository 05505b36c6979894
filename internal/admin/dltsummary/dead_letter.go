package dltsummary

import (
	"context"
	"fmt"
	"slices"

	"github.com/hark-go/hark/internal/admin/browse"
	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
)

// maxHistoryLength bounds the work on a record with very many headers.
const maxHistoryLength = 20

// DeadLetter is one dead letter with its history. It is immutable.
type DeadLetter struct {
	*dlt.Record
	Origins        []deadletter.Origin // each time that it was dead-lettered, the oldest first
	IsReplayed     bool
	ReplayStateErr error // why IsReplayed is unknown
}

// ReadDeadLetter returns the dead letter at position, with its parts joined.
func (r *Reader) ReadDeadLetter(ctx context.Context, position record.Position) (*DeadLetter, error) {
	ranges, err := browse.ListRangesContaining(ctx, r.client, position)
	if err != nil {
		return nil, err
	}
	metadata, err := scan.FetchTopicMetadata(ctx, r.client, position.Topic)
	if err != nil {
		return nil, err
	}
	for found, err := range dlt.ReadSelection(ctx, r.client, position.Topic, dlt.Selection{position.Partition: {position.Offset}}) {
		if err != nil {
			return nil, err
		}
		state := &topicState{name: position.Topic, id: metadata.TopicID, ranges: ranges}
		replayStateErr := r.loadHistories(ctx, []*topicState{state})
		return &DeadLetter{found, listOrigins(found.Content.Headers), state.history.HasReplayed(found), replayStateErr}, nil
	}
	return nil, fmt.Errorf("%v %w", position, browse.ErrNoRecord)
}

// listOrigins reads the origin that was the latest at each group header, which ends an origin's headers.
func listOrigins(headers []deadletter.Header) (origins []deadletter.Origin) {
	for i, header := range slices.Backward(headers) {
		if header.Key != deadletter.GroupHeader {
			continue
		}
		origin, _, ok := deadletter.ReadHeaders(headers[:i+1])
		if !ok || len(origins) == maxHistoryLength {
			break
		}
		origins = append(origins, origin)
	}
	if latest, _, ok := deadletter.ReadHeaders(headers); ok && len(origins) == 0 {
		return []deadletter.Origin{latest}
	}
	slices.Reverse(origins)
	return origins
}

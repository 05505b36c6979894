package producer

import (
	"context"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// producerEpoch identifies an idempotent producer. The zero value is unassigned.
type producerEpoch struct {
	id         int64
	epoch      int16
	isAssigned bool

	isTransactional bool // only its coordinator raises the epoch
}

func requestProducerID(ctx context.Context, requestor kmsg.Requestor) (producerEpoch, error) {
	resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, requestor)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return producerEpoch{}, fmt.Errorf("requesting a producer ID: %w", err)
	}
	return producerEpoch{id: resp.ProducerID, epoch: resp.ProducerEpoch, isAssigned: true}, nil
}

// bumpEpoch needs no request: a producer with no transactional ID may raise its
// own epoch (KIP-360). The first batch of the new epoch fences requests that arrive late.
func (p *producerEpoch) bumpEpoch() {
	if p.isTransactional {
		return
	}
	p.epoch++
	if p.epoch == math.MaxInt16 {
		*p = producerEpoch{}
	}
}

// sequenceState is the producer and the sequence number of a partition's next batch.
type sequenceState struct {
	producer producerEpoch
	next     int32
}

// adoptProducer restarts the sequence numbers if producer is not the current one.
func (s *sequenceState) adoptProducer(producer producerEpoch) {
	if s.producer != producer {
		*s = sequenceState{producer: producer}
	}
}

func (s *sequenceState) advanceBy(recordCount int32) { s.next = (s.next + recordCount) & math.MaxInt32 }

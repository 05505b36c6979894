package record

import (
	"errors"
	"fmt"
)

// ErrSkipped is the failure of a record that an operator has had dead-lettered.
var ErrSkipped = errors.New("skipped by an operator")

// Position is the coordinates of one record. Its JSON is part of the control topic's format.
type Position struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

// String returns topic/partition@offset.
func (p Position) String() string { return fmt.Sprintf("%s/%d@%d", p.Topic, p.Partition, p.Offset) }

// PositionOf returns the coordinates of r.
func PositionOf(r *Raw) Position { return Position{r.Topic, r.Partition, r.Offset} }

package dlt

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/topicname"
)

// Record is one decoded dead letter.
type Record struct {
	// The coordinates in the dead-letter topic. For a split dead letter they are
	// those of the part that completed it.
	Topic     string
	Partition int32
	Offset    int64
	Timestamp time.Time

	Content   deadletter.DeadLetter // with the original key, and the dead-letter headers
	PartCount int                   // 0 unless it was split

	Origin  deadletter.Origin // its Topic is empty if the headers have none
	Failure deadletter.Failure

	// Defect is the reason why it cannot be replayed, or empty.
	Defect string

	// Incomplete is true if the original record cannot be restored from the parts
	// or the key header, unless the partition also has a complete copy of it.
	Incomplete bool
}

// String returns the coordinates, as in orders-dlt/0@7.
func (r *Record) String() string { return fmt.Sprintf("%s/%d@%d", r.Topic, r.Partition, r.Offset) }

func decodeRecord(fetched *kgo.Record) *Record {
	r := &Record{Topic: fetched.Topic, Partition: fetched.Partition, Offset: fetched.Offset, Timestamp: fetched.Timestamp}
	content := deadletter.DeadLetter{Key: fetched.Key, Value: fetched.Value}
	for _, header := range fetched.Headers {
		content.Headers = append(content.Headers, header)
	}
	r.setContent(content)
	return r
}

// setContent restores the key of content, and derives Origin, Failure and Defect from its headers.
func (r *Record) setContent(content deadletter.DeadLetter) {
	content, keyErr := deadletter.RestoreKey(content)
	r.Content, r.Defect = content, ""
	r.Origin, r.Failure, _ = deadletter.ReadHeaders(content.Headers)
	if r.Origin.Topic == "" {
		r.Defect = "its headers name no origin"
	} else if err := topicname.Validate(r.Origin.Topic); err != nil {
		r.Defect = "its origin is not a topic: " + err.Error()
	} else if keyErr != nil {
		r.markIncomplete(keyErr)
	}
	for _, header := range content.Headers {
		if header.Key == deadletter.UnreadableHeader {
			r.Defect = fmt.Sprintf("it holds the corrupt batch of offsets %.50s, not a record", header.Value)
		}
	}
}

func (r *Record) markIncomplete(cause error) { r.Defect, r.Incomplete = cause.Error(), true }

// RecordJSON is the JSON format of a [Record].
type RecordJSON struct {
	recordjson.Coordinates
	Origin    *originJSON `json:"origin"`
	Error     failureJSON `json:"error"`
	PartCount int         `json:"parts,omitempty"`
	Defect    string      `json:"defect,omitempty"`
	recordjson.Content
}

type originJSON struct {
	recordjson.Coordinates
	Group string `json:"group"`
}

type failureJSON struct {
	Type    string `json:"type"`
	Cause   string `json:"cause"`
	Message string `json:"message"`
	Stack   string `json:"stack"`
}

// ToJSON converts r, without the dead-letter headers.
func (r *Record) ToJSON() RecordJSON {
	converted := RecordJSON{
		Coordinates: recordjson.NewCoordinates(r.Topic, r.Partition, r.Offset, r.Timestamp),
		Error:       failureJSON(r.Failure), PartCount: r.PartCount, Defect: r.Defect,
		Content: recordjson.NewContent(r.Content.Key, r.Content.Value, deadletter.StripHeaders(r.Content.Headers)),
	}
	if o := r.Origin; o.Topic != "" {
		converted.Origin = &originJSON{recordjson.NewCoordinates(o.Topic, o.Partition, o.Offset, o.Timestamp), o.Group}
	}
	return converted
}

package main

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/deadletter"
)

// This is the bare loop with the headers that Hark stores, which cost the broker too.
var _ = addPeers(peer{name: "franz-go with headers", kind: consumerGroup, run: franzPeer{members: 1, addsHeaders: true}.run,
	supports: func(w workload) bool { return w.Fail == permanentFailure }})

func (m *franzMember) buildDeadLetter(r *kgo.Record, err error) *kgo.Record {
	letter := &kgo.Record{Topic: r.Topic + "-dlt", Key: r.Key, Value: r.Value}
	if m.addsHeaders {
		headers := deadletter.BuildHeaders(nil,
			deadletter.Origin{Topic: r.Topic, TopicID: m.topicID, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp, Group: m.job.Group},
			deadletter.Failure{Type: "hark.HandlerError", Cause: "*errors.errorString", Message: err.Error(), Stack: err.Error()})
		letter.Headers = make([]kgo.RecordHeader, len(headers))
		for i, header := range headers {
			letter.Headers[i] = header
		}
	}
	return letter
}

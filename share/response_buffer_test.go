package share

import (
	"testing"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

// receiveResponse gives p recordCount records of 1 MiB from a response of responseBytes.
// isCopied reports whether they point outside that response.
func receiveResponse(p *planner, budget *bufferBudget, recordCount, responseBytes int) (acquisitions []*acquisition, isCopied bool) {
	value := make([]byte, 1<<20)
	result := fetchResult{wireBytes: responseBytes, partitions: make([]fetchedPartition, 1)}
	received := &result.partitions[0]
	for offset := range int64(recordCount) {
		received.records = append(received.records, listener.Raw{Offset: offset, Value: value})
	}
	result.buildChunks(budget)
	acquisitions = received.buildAcquisitions(p.partitions[received.id], 5, plannerStart, false)
	for _, a := range acquisitions {
		p.acks.addAcquisition(a)
	}
	return acquisitions, &acquisitions[0].chunk.Records[0].Value[0] != &value[0]
}

func TestRecordsAreCopiedOnlyBeyondTheBufferBudget(t *testing.T) {
	t.Parallel()
	p, _ := newTestPlanner(0)
	flow := &flowControl{buffers: bufferBudget{maxBytes: 6 << 20}}
	checkCopied := func(state string, recordCount int, expected bool) []*acquisition {
		t.Helper()
		acquisitions, actual := receiveResponse(p, &flow.buffers, recordCount, 4<<20+1000)
		if actual != expected {
			t.Fatalf("%s: copied %v, expected %v", state, actual, expected)
		}
		return acquisitions
	}
	checkCopied("mostly unused response", 1, true)
	first := checkCopied("empty budget", 4, false)
	for _, a := range first[1:] {
		p.settleRecords(a, 0, 1, ack.Accept)
	}
	checkCopied("one open record", 4, true)
	release := claim{flow, p, first[0]}.RetainBuffer()
	p.settleRecords(first[0], 0, 1, ack.Accept)
	checkCopied("one leased record", 4, true)
	release()
	checkCopied("no record in use", 4, false)
	p.endSession(errClosed)
	if actual := flow.buffers.usedBytes.Load(); actual != 0 {
		t.Errorf("%d bytes are reserved after the session has ended", actual)
	}
}

package batch_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/consumer/batch"
)

func TestJobResumesAcrossZeroTopicIDs(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 30)
		mask := f.MaskTopicIDs(f.topic)
		if f.db == nil {
			f.createStateTopic()
			mask.SetTopics(f.topic, f.config.StateTopic)
		}
		for _, dialers := range [][2][]kgo.Opt{{nil, {kgo.Dialer(mask.Dial)}}, {{kgo.Dialer(mask.Dial)}, nil}} {
			f.requireNoError(f.newJob().Reset(f.newContext()))
			f.assertError(f.runWithClientOptions(f.newFailingHandler(10), dialers[0]...), errInvalidNumber)
			f.requireNoError(f.runWithClientOptions(f.writeRecords, dialers[1]...))
			f.assertWritten(listNumbersBelow(30)...)
			clear(f.writeCounts)
			if f.db != nil {
				f.execSQL("DELETE FROM numbers")
			}
		}
	})
}

func TestShorterRecreatedTopicIsDetectedWithZeroTopicIDs(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 30)
		mask := f.MaskTopicIDs(f.topic)
		f.assertError(f.runWithClientOptions(f.newFailingHandler(10), kgo.Dialer(mask.Dial)), errInvalidNumber)
		f.DeleteTopic(f.topic)
		f.CreateTopic(f.topic, 1)
		f.FillTopic(f.topic, 20)
		mask.SetTopics(f.topic)
		f.assertError(f.runWithClientOptions(f.writeRecords, kgo.Dialer(mask.Dial)), batch.ErrState, "recreated")
	}, "sqlite")
}

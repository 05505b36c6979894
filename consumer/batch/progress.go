package batch

import (
	"time"

	"github.com/hark-go/hark/listener"
)

// Progress is the progress of a job over all its workers, by its stored
// checkpoints. It counts offsets, which include transaction markers and records
// that were aborted or compacted.
type Progress struct {
	Done, Total int64
	Skipped     int64         // records that were dead-lettered or discarded, which count as done
	Rate        float64       // offsets per second, over the last ten seconds
	Left        time.Duration // the remaining time at Rate, or zero if Rate is
}

// progressReporter computes a job's Progress. It is not safe for concurrent use.
type progressReporter struct {
	jobRange   jobRange
	assign     func(listener.TopicPartition) bool // may be nil
	onProgress func(Progress)                     // may be nil
	meter      rateMeter
}

// reportProgress calls onProgress, and reports whether all partitions are done
// that assign selects.
func (r *progressReporter) reportProgress(stored Checkpoints) (isDone bool) {
	var p Progress
	isDone = true
	for tp, offsets := range r.jobRange.allPartitions {
		offset := offsets.resumeOffset(stored[tp])
		p.Done += offset - offsets.Start
		p.Total += offsets.countOffsets()
		p.Skipped += stored[tp].Skipped
		isDone = isDone && (offset == offsets.End || r.assign != nil && !r.assign(tp))
	}
	if r.onProgress != nil {
		r.onProgress(r.meter.measureRate(time.Now(), p))
	}
	return isDone
}

const rateWindow = 10 * time.Second

// rateMeter holds the samples of the last rateWindow, oldest first.
type rateMeter struct{ samples []rateSample }

type rateSample struct {
	time      time.Time
	doneCount int64
}

// measureRate adds a sample, and returns p with Rate and Left set.
func (m *rateMeter) measureRate(now time.Time, p Progress) Progress {
	m.samples = append(m.samples, rateSample{now, p.Done})
	for len(m.samples) > 2 && now.Sub(m.samples[1].time) >= rateWindow {
		m.samples = m.samples[1:]
	}
	if oldest := m.samples[0]; p.Done > oldest.doneCount && now.After(oldest.time) {
		p.Rate = float64(p.Done-oldest.doneCount) / now.Sub(oldest.time).Seconds()
		p.Left = time.Duration(min(float64(p.Total-p.Done)/p.Rate*float64(time.Second), 1<<62))
	}
	return p
}

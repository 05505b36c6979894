package main

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

var (
	errTransient = errors.New("transient failure")
	errPermanent = errors.New("permanent failure")
)

// handler is the work that every Go peer does on a record, and its counters. jvm/Handler.java is
// the Java equivalent. It is safe for concurrent use; mu guards the fields after it.
type handler struct {
	job                 job
	handled, failedOnce []bitset // by partition, from job.From
	repeats             atomic.Int64
	deadLetters         atomic.Int64
	isWindowClosed      atomic.Bool      // handlers no longer sleep or fail
	checksums           []paddedChecksum // by partition
	firstErr            atomic.Pointer[error]
	elapsed, firstStart atomic.Int64 // see reply

	mu        sync.Mutex
	running   int64
	busyTime  time.Duration // the sum of the sleeps' end times minus their start times, relative to startedAt
	startedAt time.Time
	latencies []float64
}

// paddedChecksum fills a cache line, so that the handlers of two partitions do not contend.
type paddedChecksum struct {
	atomic.Uint64
	_ [56]byte
}

type bitset []atomic.Uint64

// setBit sets bit i, and reports whether it was clear.
func (b bitset) setBit(i int64) bool { return b[i/64].Or(1<<(i%64))&(1<<(i%64)) == 0 }

func newHandler(j job) *handler {
	h := &handler{job: j, startedAt: time.Now(), checksums: make([]paddedChecksum, len(j.From))}
	for p := range j.From {
		words := (j.To[p]-j.From[p])/64 + 1
		h.handled = append(h.handled, make(bitset, words))
		if j.Fail == transientFailure {
			h.failedOnce = append(h.failedOnce, make(bitset, words))
		}
	}
	return h
}

// encodePosition packs a partition and an offset into one number.
func encodePosition(partition int32, offset int64) int64 { return int64(partition)<<40 + offset }

func decodePosition(position int64) (partition int32, offset int64) {
	return int32(position >> 40), position & (1<<40 - 1)
}

// hashPosition is SplitMix64 with a fixed seed.
func hashPosition(partition int32, offset int64) uint64 {
	x := uint64(encodePosition(partition, offset)) + 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// hashToPercentile maps a record to a number from 0 to 99.
func hashToPercentile(partition int32, offset int64) uint64 {
	return hashPosition(partition, offset) % 100
}

// computeChecksum returns a record's term in the checksum of its job, which is a sum.
func computeChecksum(partition int32, offset int64, d digest) uint64 {
	return (hashPosition(partition, offset) | 1) * uint64(d)
}

// markHandled counts a record, and reports whether this is the first time.
func (h *handler) markHandled(partition int32, offset int64) bool {
	isFirst := h.handled[partition].setBit(offset - h.job.From[partition])
	if !isFirst {
		h.repeats.Add(1)
	}
	return isFirst
}

// addDigest is markHandled for a record whose decoded value has the digest d.
func (h *handler) addDigest(partition int32, offset int64, d digest) bool {
	isFirst := h.markHandled(partition, offset)
	if isFirst {
		h.checksums[partition].Add(computeChecksum(partition, offset, d))
	}
	return isFirst
}

func (h *handler) sumChecksums() (sum uint64) {
	for p := range h.checksums {
		sum += h.checksums[p].Load()
	}
	return sum
}

// reportError fails the run, unless err is nil.
func (h *handler) reportError(err error) {
	if err != nil {
		h.firstErr.CompareAndSwap(nil, new(err))
	}
}

func (h *handler) addLatency(latency time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.latencies = append(h.latencies, float64(latency)/1e6)
}

// handleRecord returns errTransient or errPermanent if the workload has failures.
func (h *handler) handleRecord(partition int32, offset int64, value []byte) (err error) {
	j := &h.job
	i := offset - j.From[partition]
	if j.Live {
		h.addLatency(time.Duration(time.Now().UnixNano() - int64(binary.BigEndian.Uint64(value))))
	}
	if j.HandlerTime > 0 && !h.isWindowClosed.Load() {
		d := j.HandlerTime
		if j.SlowHandlerTime > 0 && hashToPercentile(partition, offset) == 0 {
			d = j.SlowHandlerTime
		}
		h.updateBusyTime(+1)
		time.Sleep(d)
		h.updateBusyTime(-1)
	}
	if j.Fail != "" && hashToPercentile(partition, offset) >= 90 && !h.isWindowClosed.Load() {
		if j.Fail == permanentFailure {
			err = errPermanent
		} else if h.failedOnce[partition].setBit(i) {
			return errTransient
		}
	}
	if h.markHandled(partition, offset) && err != nil {
		h.deadLetters.Add(1)
	}
	return err
}

// updateBusyTime adds change to the number of running handlers, and returns the total time in
// handlers, including the running ones.
func (h *handler) updateBusyTime(change int64) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Since(h.startedAt)
	h.running += change
	h.busyTime -= time.Duration(change) * now
	return h.busyTime + time.Duration(h.running)*now
}

// countHandled counts distinct records.
func (h *handler) countHandled() (n int64) {
	for _, b := range h.handled {
		for i := range b {
			n += int64(bits.OnesCount64(b[i].Load()))
		}
	}
	return n
}

// takeLatencies returns the latencies since the previous call, in milliseconds.
func (h *handler) takeLatencies() []float64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	taken := h.latencies
	h.latencies = nil
	return taken
}

// encodeBitsets returns each partition's bitset, lowest bit first.
func (h *handler) encodeBitsets() [][]byte {
	all := make([][]byte, len(h.handled))
	for p, b := range h.handled {
		for i := range b {
			all[p] = binary.LittleEndian.AppendUint64(all[p], b[i].Load())
		}
	}
	return all
}

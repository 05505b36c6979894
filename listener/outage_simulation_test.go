package listener_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

var seedCount = flag.Uint64("seeds", 1, "the number of seeds for each case of the outage simulation")

// simulatedGroup is a group type with an order.
type simulatedGroup struct {
	name           string
	isShare        bool
	order          listener.Order
	partitionCount int
}

var (
	simulatedShare     = simulatedGroup{"share", true, listener.Unordered, 1}
	simulatedUnordered = simulatedGroup{"unordered", false, listener.Unordered, 3}
	unorderedGroups    = []simulatedGroup{simulatedShare, simulatedUnordered}
	allGroups          = []simulatedGroup{
		simulatedShare, simulatedUnordered, {"by key", false, listener.ByKey, 3},
		{"1 partition", false, listener.ByPartition, 1}, {"3 partitions", false, listener.ByPartition, 3}, {"12 partitions", false, listener.ByPartition, 12},
	}
)

// simulation runs a container on a fake clock, with a dependency that may be down.
// mu guards random and the fields after it.
type simulation struct {
	simulatedGroup
	seed        uint64
	recordCount int
	isBad       func(index int) bool
	handlerTime time.Duration // the mean; 5 ms by default
	arrivalGap  time.Duration // between records; zero for a backlog
	downFrom    time.Duration
	downUntil   time.Duration
	leakRate    float64 // the share of calls that succeed while the dependency is down
	timeout     time.Duration
	form        string // "batch", "explicit", "marked", or empty for a Func with plain errors
	options     []listener.Option

	fixture   *memoryFixture
	startedAt time.Time

	mu              sync.Mutex
	random          *rand.Rand
	handledAt       []time.Duration // of the good records, in order
	lateCallCount   int             // from 30 s into the outage to its end
	problemAt       time.Duration
	goodLetterCount int
	badLetterCount  int
	endedAt         time.Duration // when every record was settled, or the timeout
}

// handleRecords is one call of the dependency.
func (s *simulation) handleRecords(rs ...*textRecord) error {
	s.mu.Lock()
	now := time.Since(s.startedAt)
	duration := time.Duration((0.5 + s.random.Float64()) * float64(cmp.Or(s.handlerTime, 5*time.Millisecond)))
	hasFailed := s.downFrom <= now && now < s.downUntil && s.random.Float64() >= s.leakRate
	if s.downFrom+30*time.Second <= now && now < s.downUntil {
		s.lateCallCount++
	}
	for _, r := range rs {
		hasFailed = hasFailed || r.Value[1] == '!'
	}
	if hasFailed {
		duration = min(duration, 5*time.Millisecond)
	} else {
		for range rs {
			s.handledAt = append(s.handledAt, now)
		}
	}
	s.mu.Unlock()
	time.Sleep(duration)
	switch {
	case !hasFailed:
		return nil
	case s.form == "marked":
		return ack.Outage(errFailed)
	}
	return errFailed
}

func (s *simulation) newHandler() listener.Handler {
	switch s.form {
	case "batch":
		return listener.Batch[string](func(_ context.Context, rs []*textRecord) error { return s.handleRecords(rs...) })
	case "explicit":
		return listener.Explicit[string](func(_ context.Context, r *textRecord, a ack.Acknowledgment) error {
			if err := s.handleRecords(r); err != nil {
				return err
			}
			return a.Accept()
		})
	}
	return listener.Func[string](func(_ context.Context, r *textRecord) error { return s.handleRecords(r) })
}

// deliverRange delivers the records from index from up to to, which are spread over the partitions.
func (s *simulation) deliverRange(from, to int) {
	values := make([][]string, s.partitionCount)
	for index := from; index < to; index++ {
		mark := "+"
		if s.isBad != nil && s.isBad(index) {
			mark = "!"
		}
		key := string(rune('A' + index/s.partitionCount%50))
		values[index%s.partitionCount] = append(values[index%s.partitionCount], key+mark+strconv.Itoa(index))
	}
	for partition := range values {
		s.fixture.sink.Deliver(s.fixture.newChunk(int32(partition), values[partition]...))
	}
}

// runSimulation runs s until every record is settled, and returns it.
func runSimulation(t *testing.T, s *simulation) *simulation {
	synctest.Test(t, func(t *testing.T) {
		s.fixture = newConsumerFixture(t, s.order)
		if s.isShare {
			s.fixture = newShareFixture(t)
		}
		s.random, s.startedAt = rand.New(rand.NewPCG(s.seed, 1)), time.Now()
		s.fixture.startContainer(s.newHandler(), s.options...)
		for deliveredCount := 0; s.endedAt < cmp.Or(s.timeout, time.Hour); s.endedAt = time.Since(s.startedAt) {
			status := s.fixture.Status()
			if status.Outage.IsActive && s.problemAt == 0 {
				s.problemAt = s.endedAt
			}
			if deliveredCount == s.recordCount && status.InFlight == 0 {
				break
			}
			end := s.recordCount
			if s.arrivalGap > 0 {
				end = min(end, int(s.endedAt/s.arrivalGap)+1)
			}
			if s.isShare {
				end = min(end, deliveredCount+min(s.fixture.sink.Demand(), 2000-status.InFlight))
			}
			s.deliverRange(deliveredCount, end)
			deliveredCount = end
			switch isDelivering := deliveredCount < s.recordCount && !status.Outage.IsActive; {
			case isDelivering && s.handlerTime < time.Second && s.arrivalGap == 0:
				advanceTime(5 * time.Millisecond)
			case isDelivering || s.endedAt < 20*time.Second:
				advanceTime(100 * time.Millisecond)
			default:
				advanceTime(time.Second)
			}
		}
		for _, m := range s.fixture.deadLetters() {
			if m.Value[1] == '!' {
				s.badLetterCount++
			} else {
				s.goodLetterCount++
			}
		}
	})
	return s
}

// forEachSeed runs test in parallel for each of groups, once for each seed.
func forEachSeed(t *testing.T, name string, groups []simulatedGroup, test func(t *testing.T, group simulatedGroup, seed uint64)) {
	for _, group := range groups {
		t.Run(name+"/"+group.name, func(t *testing.T) {
			t.Parallel()
			for seed := range *seedCount {
				test(t, group, seed+1)
			}
		})
	}
}

func TestSimulatedOutageDeadLettersNoBacklog(t *testing.T) {
	t.Parallel()
	for _, form := range []string{"func", "batch", "explicit", "marked", "one attempt", "one worker"} {
		forEachSeed(t, form, allGroups, func(t *testing.T, group simulatedGroup, seed uint64) {
			s := &simulation{simulatedGroup: group, seed: seed, recordCount: 1000, form: form, downFrom: 20 * time.Millisecond, downUntil: 10 * time.Minute}
			switch form {
			case "batch":
				s.downFrom = 0
			case "one attempt":
				s.options = []listener.Option{listener.Attempts(1)}
			case "one worker":
				s.options = []listener.Option{listener.Concurrency(1)}
			}
			runSimulation(t, s)
			t.Logf("good=%d problem=%v probes=%d end=%v", s.goodLetterCount, s.problemAt, s.lateCallCount, s.endedAt-s.downUntil)
			maxLetterCount := 0
			if group.order == listener.ByPartition && group.partitionCount < 10 && form != "marked" {
				maxLetterCount = 5
			}
			// After the recovery, 5 s handle the backlog on one worker.
			if s.goodLetterCount > maxLetterCount || s.problemAt == 0 || s.problemAt > 10*time.Second || s.lateCallCount > 571 || s.endedAt > s.downUntil+22*time.Second {
				t.Errorf("seed %d: the outage was not contained", seed)
			}
		})
	}
}

func TestSimulatedOutageWithLiveTraffic(t *testing.T) {
	t.Parallel()
	forEachSeed(t, "2 a second", unorderedGroups, func(t *testing.T, group simulatedGroup, seed uint64) {
		s := runSimulation(t, &simulation{simulatedGroup: group, seed: seed, recordCount: 200, arrivalGap: time.Second / 2, downFrom: 10 * time.Second, downUntil: 85 * time.Second})
		assertEqual(t, "dead letters", s.goodLetterCount, 0)
	})
	for _, leakRate := range []float64{0.01, 0.1, 0.5} {
		forEachSeed(t, fmt.Sprint(leakRate, " of calls succeed"), unorderedGroups, func(t *testing.T, group simulatedGroup, seed uint64) {
			newSimulation := func(options ...listener.Option) *simulation {
				return &simulation{simulatedGroup: group, seed: seed, recordCount: 1000, downUntil: 75 * time.Second, leakRate: leakRate, options: options}
			}
			s, strict := runSimulation(t, newSimulation()), runSimulation(t, newSimulation(listener.StrictAttempts()))
			t.Logf("good=%d strict=%d", s.goodLetterCount, strict.goodLetterCount)
			if s.goodLetterCount > strict.goodLetterCount+50 || leakRate < 0.1 && s.goodLetterCount > 100 {
				t.Errorf("seed %d: too many dead letters", seed)
			}
		})
	}
}

func TestSimulatedRunOfBadRecords(t *testing.T) {
	t.Parallel()
	for _, runLength := range []int{1, 15, 1000} {
		for _, form := range []string{"func", "batch", "breaker"} {
			if form == "breaker" && runLength == 1000 {
				continue // its fixed numbers pass a few records in each probe interval
			}
			forEachSeed(t, fmt.Sprint(runLength, " ", form), allGroups, func(t *testing.T, group simulatedGroup, seed uint64) {
				if group.order != listener.Unordered && (runLength == 1000 || form == "breaker") {
					return
				}
				s := &simulation{
					simulatedGroup: group, seed: seed, recordCount: runLength + 400, form: form,
					isBad: func(index int) bool { return index < runLength },
				}
				if form == "breaker" {
					s.options = []listener.Option{listener.CircuitBreaker(listener.Breaker{})}
				}
				runSimulation(t, s)
				if s.goodLetterCount > 0 || s.badLetterCount != runLength {
					t.Fatalf("seed %d: %d good and %d bad records are dead-lettered", seed, s.goodLetterCount, s.badLetterCount)
				}
				t.Logf("first=%v last=%v end=%v", s.handledAt[0], s.handledAt[399], s.endedAt)
				if (group.order != listener.ByPartition || runLength == 1) && s.handledAt[399] > time.Minute || runLength == 1 && s.endedAt > 10*time.Second {
					t.Errorf("seed %d: the good records waited too long", seed)
				}
			})
		}
	}
}

func TestSimulatedSteadyFailuresWithOneAttempt(t *testing.T) {
	t.Parallel()
	forEachSeed(t, "10%", allGroups, func(t *testing.T, group simulatedGroup, seed uint64) {
		s := runSimulation(t, &simulation{
			simulatedGroup: group, seed: seed, recordCount: 1000, options: []listener.Option{listener.Attempts(1)},
			isBad: func(index int) bool { return rand.New(rand.NewPCG(seed, uint64(index))).IntN(10) == 0 },
		})
		t.Logf("end=%v", s.endedAt)
		if s.goodLetterCount > 0 || s.endedAt > 10*time.Second {
			t.Errorf("seed %d: %d good records are dead-lettered after %v", seed, s.goodLetterCount, s.endedAt)
		}
	})
}

func TestSimulatedSteadyFailuresKeepTheRate(t *testing.T) {
	t.Parallel()
	for _, badRate := range []float64{0.1, 0.5} {
		for _, handlerTime := range []time.Duration{5 * time.Millisecond, time.Second} {
			forEachSeed(t, fmt.Sprint(badRate, " ", handlerTime), allGroups, func(t *testing.T, group simulatedGroup, seed uint64) {
				newSimulation := func(options ...listener.Option) *simulation {
					return &simulation{
						simulatedGroup: group, seed: seed, recordCount: 600, handlerTime: handlerTime, timeout: 5 * time.Hour, options: options,
						isBad: func(index int) bool { return rand.New(rand.NewPCG(seed, uint64(index))).Float64() < badRate },
					}
				}
				// The seed does not fix the backoff's jitter, so a miss counts only in the median of three runs.
				var ratios []float64
				for len(ratios) == 0 || ratios[0] < 0.9 && len(ratios) < 3 {
					s, strict := runSimulation(t, newSimulation()), runSimulation(t, newSimulation(listener.StrictAttempts()))
					index := len(strict.handledAt) * 9 / 10
					ratios = append(ratios, float64(strict.handledAt[index])/float64(s.handledAt[index]))
					t.Logf("ratio=%.3f problem=%v", ratios[len(ratios)-1], s.problemAt > 0)
					if s.goodLetterCount > 0 {
						t.Errorf("seed %d: %d good records are dead-lettered", seed, s.goodLetterCount)
					}
				}
				if slices.Sort(ratios); ratios[len(ratios)/2] < 0.9 {
					t.Errorf("seed %d: the rates are %.2f of that with StrictAttempts", seed, ratios)
				}
			})
		}
	}
}

package replay

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafka/scan"
)

// This entry is stored, so it must not change.
const goldenExtendedEntry = `{"format":2,"topicId":"00000000-0000-0000-0000-000000000000","passes":[{"name":"n","filter":{"text":"stock"},` +
	`"end":{"0":9},"next":{"0":6},"excluded":[{"group":"java","topic":"orders","foreign":true,"from":{"0":2}}],"finished":false},` +
	`{"name":"s","filter":{"signature":"0123456789abcdef"},"end":{"0":9},"next":{},"finished":false}],"selected":{"0":[7]}}`

func TestGoldenExtendedEntry(t *testing.T) {
	t.Parallel()
	h, ok := parseHistory([]byte(goldenExtendedEntry), [16]byte{}, map[int32]scan.OffsetRange{0: {End: 9}})
	if encoded, _ := json.Marshal(h); !ok || string(encoded) != goldenExtendedEntry {
		t.Fatalf("the entry is encoded again as %s", encoded)
	}
	for _, test := range []struct {
		offset       int64
		group, value string
		expected     bool
	}{{1, "java", "stock", true}, {2, "java", "stock", false}, {3, "go", "stock", true}, {4, "go", "other", false}, {6, "go", "stock", false}, {7, "go", "other", true}} {
		deadLetter := &dlt.Record{Offset: test.offset, Origin: deadletter.Origin{Topic: "orders", Group: test.group}, Content: deadletter.DeadLetter{Value: []byte(test.value)}}
		if actual := h.hasReplayed(deadLetter); actual != test.expected {
			t.Errorf("%+v: hasReplayed is %t", test, actual)
		}
	}
}

// After any replays of filters and selections, refused or interrupted at any point,
// the history has exactly the dead letters that were written.
func TestHistoryMatchesTheWrites(t *testing.T) {
	t.Parallel()
	groups := []string{"", "a", "b", "c"}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var deadLetters []*dlt.Record
		isWritten, stored := map[*dlt.Record]bool{}, []byte(nil)
		for range 15 {
			for range random.IntN(4) {
				deadLetters = append(deadLetters, &dlt.Record{Offset: int64(len(deadLetters)), Origin: deadletter.Origin{Group: groups[1+random.IntN(3)]}})
			}
			ranges := map[int32]scan.OffsetRange{0: {End: int64(len(deadLetters))}}
			h, ok := parseHistory(stored, [16]byte{}, ranges)
			if !ok {
				t.Fatalf("seed %d: cannot parse %s", seed, stored)
			}
			group := groups[random.IntN(4)]
			config := Config{Name: group, Filter: dlt.Filter{Group: group}}
			if random.IntN(3) == 0 {
				config.Selection = dlt.Selection{}
			}
			simulateReplay(random, h, config, deadLetters, isWritten)
			for _, deadLetter := range deadLetters {
				if actual := h.hasReplayed(deadLetter); actual != isWritten[deadLetter] {
					t.Fatalf("seed %d: hasReplayed is %t for offset %d", seed, actual, deadLetter.Offset)
				}
			}
			h.Format = h.computeFormat()
			stored, _ = json.Marshal(h)
		}
	}
}

// simulateReplay uses h as the replayer does, and refuses the dead letters of a random group.
func simulateReplay(random *rand.Rand, h *history, config Config, deadLetters []*dlt.Record, isWritten map[*dlt.Record]bool) {
	p, _ := h.beginPass(config, map[int32]scan.OffsetRange{0: {End: int64(len(deadLetters))}})
	resumedAt, refusedGroup := map[int32]int64{0: p.Next[0]}, string(rune('a'+random.IntN(6)))
	for _, deadLetter := range deadLetters {
		isInRange := deadLetter.Offset < p.End[0] || p.isSelection && random.IntN(3) == 0
		switch from := getRoute(deadLetter); {
		case random.IntN(30) == 0:
			return
		case !isInRange || !p.Filter.Match(deadLetter) || h.skipIfReplayed(p, deadLetter):
		case from.Group == refusedGroup || p.isExcluded(from):
			p.excludeRoute(from, resumedAt)
		default:
			isWritten[deadLetter] = random.IntN(6) > 0
			h.recordResult(p, deadLetter, !isWritten[deadLetter])
		}
	}
	h.finishPass(p)
}

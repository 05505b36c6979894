package commitmeta

import (
	"maps"
	"math/rand/v2"
	"testing"
	"time"
)

func TestGoldenMarker(t *testing.T) {
	checkpoint, scores := Checkpoint{UpperBound: 310, Unfinished: []int64{7, 8, 308}}, map[int64]int{7: 16, 308: 33}
	for _, c := range []struct {
		stored, rest string
		checkpoint   Checkpoint
		startCount   int
		scores       map[int64]int
	}{
		{"hark3:1::", "", Checkpoint{UpperBound: 7}, 1, nil},
		{"hark3:2::hark-subscription1:6eb88dd259af6b9e", "hark-subscription1:6eb88dd259af6b9e", Checkpoint{UpperBound: 7}, 2, nil},
		{"hark3:4:BxCtAiE:hark1:7:AawC:310", "hark1:7:AawC:310", checkpoint, 4, scores},
	} {
		marker, rest := CutMarker(c.stored)
		if marker.StartCount != c.startCount || !maps.Equal(marker.DecodeScores(), c.scores) || rest != c.rest || !Parse(7, c.stored).Equal(c.checkpoint) {
			t.Errorf("%q: read %d starts, scores %v, rest %q and %v", c.stored, marker.StartCount, marker.DecodeScores(), rest, Parse(7, c.stored))
		}
		if written, _ := NewMarker(c.startCount, c.scores).EncodeWith(c.checkpoint, c.rest); written != c.stored {
			t.Errorf("wrote %q, expected %q", written, c.stored)
		}
	}
}

func TestGoldenSnoozes(t *testing.T) {
	checkpoint := Checkpoint{UpperBound: 310, Unfinished: []int64{7, 8, 308}}
	dueTimes := map[int64]time.Time{7: time.Unix(1893456015, 1), 308: time.Unix(1893456000, 0)}
	expected := map[int64]time.Time{7: time.Unix(1893456016, 0), 308: dueTimes[308]}
	for stored, marker := range map[string]Marker{
		"hark4:1893456000:BxCtAgA:hark1:7:AawC:310":          {},
		"hark3:1::hark4:1893456000:BxCtAgA:hark1:7:AawC:310": NewMarker(1, nil),
	} {
		marker = marker.WithSnoozes(dueTimes)
		if written, _ := marker.EncodeWith(checkpoint, ""); written != stored {
			t.Errorf("wrote %q, expected %q", written, stored)
		}
		if read, _ := CutMarker(stored); read != marker || !maps.EqualFunc(read.DecodeSnoozes(), expected, time.Time.Equal) || !Parse(7, stored).Equal(checkpoint) {
			t.Errorf("%q: read snoozes %v and %v", stored, read.DecodeSnoozes(), Parse(7, stored))
		}
	}
}

func TestInvalidMarkerIsIgnored(t *testing.T) {
	for _, metadata := range []string{"hark3", "hark3:0::", "hark3:-1::", "hark3:1000::", "hark3:1:*:", "hark3:1:Bw:", "hark3:1://///////////wEB:", "hark4:0:BxA:", "hark4:1:Bw:", "hark5:1::"} {
		if marker, _ := CutMarker(metadata); marker.DecodeScores() != nil || marker.DecodeSnoozes() != nil || !Parse(1, metadata).Equal(Checkpoint{UpperBound: 1}) {
			t.Errorf("%q: scores %v and %v", metadata, marker.DecodeScores(), Parse(1, metadata))
		}
	}
}

func TestMarkerAndGapsFitTheMetadataLimit(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		checkpoint, scores, dueTimes := Checkpoint{UpperBound: 1 << 62}, map[int64]int{}, map[int64]time.Time{}
		for i := range 3001 {
			checkpoint.Unfinished = append(checkpoint.Unfinished, checkpoint.UpperBound)
			if i < int(seed*seed*3) {
				scores[checkpoint.UpperBound] = 16
			}
			if seed%2 == 1 {
				dueTimes[checkpoint.UpperBound] = time.Unix(1893456000+random.Int64N(86400), 0)
			}
			checkpoint.UpperBound += 1 + random.Int64N(127)
		}
		metadata, encoded := NewMarker(MaxStartCount+1, scores).WithSnoozes(dueTimes).EncodeWith(checkpoint, "")
		marker, _ := CutMarker(metadata)
		if len(metadata) > 4096 || !Parse(checkpoint.Offset(), metadata).Equal(encoded) || len(marker.DecodeScores()) < min(len(scores), 512) {
			t.Errorf("seed %d: %d bytes hold %d of %d scores", seed, len(metadata), len(marker.DecodeScores()), len(scores))
		}
	}
}

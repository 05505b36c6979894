package commitmeta

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestCheckpointFormat(t *testing.T) {
	c := Checkpoint{UpperBound: 1000, Unfinished: []int64{7, 8, 308}}
	const text = "hark1:7:AawC:1000"
	if actual, _ := c.Encode(); actual != text {
		t.Errorf("encoded %q", actual)
	}
	for n := range len(text) {
		cut := Parse(7, text[:n])
		for offset := range int64(1100) {
			if cut.Covers(offset) && !c.Covers(offset) {
				t.Fatalf("%q covers %d", text[:n], offset)
			}
		}
	}
}

func FuzzParseCheckpoint(f *testing.F) {
	for _, seed := range []string{"", "kgo-1", "hark1:7:AawC:1000", "hark1:7::8", "hark1:7:AA:9", "hark2:7::9", "hark1:7://///////38:9223372036854775807"} {
		f.Add(int64(7), seed)
	}
	f.Fuzz(func(t *testing.T, offset int64, metadata string) {
		c := Parse(offset, metadata)
		if c.Offset() != offset || c.Covers(offset) {
			t.Fatalf("%+v does not resume at %d", c, offset)
		}
		for i, open := range c.Unfinished {
			if open >= c.UpperBound || i > 0 && open <= c.Unfinished[i-1] {
				t.Fatalf("%+v is out of order", c)
			}
		}
		metadata, encoded := c.Encode()
		if again := Parse(offset, metadata); !again.Equal(encoded) || len(metadata) > 4096 {
			t.Fatalf("%+v came back as %+v", c, again)
		}
	})
}

// selectUnfinished returns a checkpoint of the offsets below upperBound.
func selectUnfinished(upperBound int64, isUnfinished func(offset int64) bool) Checkpoint {
	c := Checkpoint{UpperBound: upperBound}
	for offset := range upperBound {
		if isUnfinished(offset) {
			c.Unfinished = append(c.Unfinished, offset)
		}
	}
	return c
}

func TestCompressedFormatHoldsLargeCheckpoints(t *testing.T) {
	checkpoints := []Checkpoint{
		selectUnfinished(100_000, func(offset int64) bool { return offset < 99_000 }),
		selectUnfinished(100_000, func(offset int64) bool { return offset%7 < 3 }),
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for percent := 20; percent < 100; percent += 5 {
		checkpoints = append(checkpoints, selectUnfinished(20_000, func(int64) bool { return rng.IntN(100) < percent }))
	}
	for i, expected := range checkpoints {
		metadata, _ := expected.Encode()
		if !strings.HasPrefix(metadata, "hark2:") || len(metadata) > 4096 || !Parse(expected.Offset(), metadata).Equal(expected) {
			t.Errorf("checkpoint %d does not survive encoding as %d bytes: %.20s", i, len(metadata), metadata)
		}
	}
}

func TestOversizedCheckpointCoversNoUnfinishedOffset(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	full := selectUnfinished(100_000, func(int64) bool { return rng.IntN(2) == 0 })
	metadata, encoded := full.Encode()
	if len(metadata) > 4096 || !Parse(full.Offset(), metadata).Equal(encoded) || encoded.UpperBound < 20_000 {
		t.Fatalf("%d bytes of metadata with upper bound %d", len(metadata), encoded.UpperBound)
	}
	for _, offset := range full.Unfinished {
		if encoded.Covers(offset) {
			t.Fatalf("unfinished offset %d is covered", offset)
		}
	}
}

func TestCountFinished(t *testing.T) {
	c := Checkpoint{UpperBound: 1000, Unfinished: []int64{7, 8, 308}}
	for _, test := range []struct{ start, end, expected int64 }{
		{7, 2000, 990}, {0, 7, 7}, {8, 308, 299}, {308, 309, 0}, {1000, 2000, 0}, {20, 10, 0},
	} {
		if actual := c.CountFinished(test.start, test.end); actual != test.expected {
			t.Errorf("CountFinished(%d, %d) = %d, expected %d", test.start, test.end, actual, test.expected)
		}
	}
}

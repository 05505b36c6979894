package commitmeta

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"math/bits"
	"strconv"
	"strings"
)

const (
	plainFormat      = "hark1"
	compressedFormat = "hark2"

	// maxGapBytes is the size limit of the gaps. In base64, with the other fields, it
	// fits the 4,096 bytes of commit metadata that brokers allow by default.
	maxGapBytes = 3000

	// maxInflatedBytes bounds the gaps of compressedFormat before compression.
	maxInflatedBytes = 1 << 20
)

// Encode returns the metadata to commit with c.Offset(), and the checkpoint that
// Parse returns for it. That is c if it fits, and otherwise c up to some offset.
//
// The metadata is "<format>:<offset>:<gaps>:<upper bound>", where gaps are the
// distances between the unfinished offsets as unsigned varints in unpadded
// base64. compressedFormat applies DEFLATE before base64, and is used only if
// plainFormat does not fit. The metadata is empty if no offset is unfinished.
// The upper bound comes last, so that truncated text can only cover less.
func (c Checkpoint) Encode() (metadata string, encoded Checkpoint) {
	return c.encodeWithin(maxGapBytes)
}

// encodeWithin is Encode with gaps of at most maxBytes.
func (c Checkpoint) encodeWithin(maxBytes int) (metadata string, encoded Checkpoint) {
	if len(c.Unfinished) == 0 {
		return "", c
	}
	for {
		format, gaps := c.encodeGaps(maxBytes)
		if len(gaps) <= maxBytes {
			return fmt.Sprintf("%s:%d:%s:%d", format, c.Offset(), base64.RawStdEncoding.EncodeToString(gaps), c.UpperBound), c
		}
		count := len(c.Unfinished) * 7 / 8
		c = Checkpoint{UpperBound: c.Unfinished[count], Unfinished: c.Unfinished[:count]}
	}
}

// encodeGaps returns the first encoding that fits maxBytes, or else one that
// does not fit.
func (c Checkpoint) encodeGaps(maxBytes int) (format string, gaps []byte) {
	for i, offset := range c.Unfinished[1:] {
		gaps = binary.AppendUvarint(gaps, uint64(offset-c.Unfinished[i]))
	}
	if len(gaps) <= maxBytes || len(gaps) > maxInflatedBytes {
		return plainFormat, gaps
	}
	// Huffman coding alone is best for random gaps, and matching for repetitive ones.
	var compressed bytes.Buffer
	for _, level := range []int{flate.HuffmanOnly, flate.DefaultCompression} {
		compressed.Reset()
		writer, _ := flate.NewWriter(&compressed, level) // the level is valid
		_, _ = writer.Write(gaps)                        // a bytes.Buffer does not fail
		_ = writer.Close()
		if compressed.Len() <= maxBytes {
			break
		}
	}
	return compressedFormat, compressed.Bytes()
}

// Parse reads a commit. It ignores metadata that is foreign, corrupt or written
// for another offset, which can cause redeliveries but no loss.
func Parse(offset int64, metadata string) Checkpoint {
	offsetOnly := Checkpoint{UpperBound: offset}
	_, metadata = CutMarker(metadata)
	fields := strings.Split(metadata, ":")
	if len(fields) != 4 || fields[1] != strconv.FormatInt(offset, 10) || offset < 0 {
		return offsetOnly
	}
	upperBound, err := strconv.ParseInt(fields[3], 10, 64)
	if err != nil || upperBound <= offset {
		return offsetOnly
	}
	gaps, ok := decodeGaps(fields[0], fields[2])
	if !ok {
		return offsetOnly
	}
	c := Checkpoint{UpperBound: upperBound, Unfinished: []int64{offset}}
	for len(gaps) > 0 {
		gap, size := binary.Uvarint(gaps)
		if size <= 0 || gap == 0 || gap >= uint64(upperBound-offset) {
			return offsetOnly
		}
		offset, gaps = offset+int64(gap), gaps[size:]
		c.Unfinished = append(c.Unfinished, offset)
	}
	return c
}

// decodeGaps returns the varints in text, and whether text is valid in format.
func decodeGaps(format, text string) (gaps []byte, ok bool) {
	gaps, err := base64.RawStdEncoding.DecodeString(text)
	if err != nil || len(gaps) > maxGapBytes {
		return nil, false
	}
	if format != compressedFormat {
		return gaps, format == plainFormat
	}
	gaps, err = io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(gaps)), maxInflatedBytes+1))
	return gaps, err == nil && len(gaps) <= maxInflatedBytes
}

// GapMeter measures ascending offsets against the size limit of uncompressed gaps.
// Any subset of offsets that fit also fits, since two gaps joined take no more
// bytes than they did apart.
type GapMeter struct {
	started bool
	last    int64
	size    int
}

// Add adds offset, and reports whether all the offsets added so far fit.
func (m *GapMeter) Add(offset int64) (fits bool) {
	if m.started {
		m.size += (bits.Len64(uint64(offset-m.last)) + 6) / 7
	}
	m.started, m.last = true, offset
	return m.size <= maxGapBytes
}

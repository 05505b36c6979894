package commitmeta

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// offsetValues is pairs of unsigned varints: the distance from the previous offset, and a value.
type offsetValues string

// encodeValues omits the highest offsets if they do not fit in maxBytes. No value is negative.
func encodeValues[V int | int64](values map[int64]V, maxBytes int) offsetValues {
	var encoded []byte
	var previous int64
	for _, offset := range slices.Sorted(maps.Keys(values)) {
		if len(encoded) > maxBytes-2*binary.MaxVarintLen64 {
			break
		}
		encoded = binary.AppendUvarint(binary.AppendUvarint(encoded, uint64(offset-previous)), uint64(values[offset]))
		previous = offset
	}
	return offsetValues(encoded)
}

// decodeValues returns nil if encoded is empty, is corrupt, or has a value above maxValue.
func decodeValues[V int | int64](encoded offsetValues, maxValue V) (values map[int64]V) {
	var offset int64
	for rest := []byte(encoded); len(rest) > 0; {
		gap, gapSize := binary.Uvarint(rest)
		if gapSize <= 0 || gap > uint64(math.MaxInt64-offset) {
			return nil
		}
		value, valueSize := binary.Uvarint(rest[gapSize:])
		if valueSize <= 0 || value > uint64(maxValue) {
			return nil
		}
		if values == nil {
			values = map[int64]V{}
		}
		offset, rest = offset+int64(gap), rest[gapSize+valueSize:]
		values[offset] = V(value)
	}
	return values
}

// formatPrefix returns "<format>:<number>:<values in unpadded base64>:".
func formatPrefix(format string, number int64, values offsetValues) string {
	return fmt.Sprintf("%s:%d:%s:", format, number, base64.RawStdEncoding.EncodeToString([]byte(values)))
}

// cutPrefix undoes formatPrefix. Unless metadata has that prefix, with a number from 1 to maxNumber, it is all rest.
func cutPrefix(metadata, format string, maxNumber int64) (number int64, values offsetValues, rest string) {
	fields := strings.SplitN(metadata, ":", 4)
	if len(fields) != 4 || fields[0] != format {
		return 0, "", metadata
	}
	number, numberErr := strconv.ParseInt(fields[1], 10, 64)
	decoded, valuesErr := base64.RawStdEncoding.DecodeString(fields[2])
	if numberErr != nil || valuesErr != nil || number < 1 || number > maxNumber || len(decoded) > maxMarkerBytes {
		return 0, "", metadata
	}
	return number, offsetValues(decoded), fields[3]
}

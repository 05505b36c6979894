package recordbatch

import "github.com/twmb/franz-go/pkg/kbin"

// These read the field of a record at an index, and return the index after it.
// For a field that is truncated or malformed that is past len(data), and stays
// so. Unlike kbin.Reader they keep their state in registers.

func readVarint(data []byte, index int) (int64, int) {
	var u int64
	switch {
	case index >= len(data):
		return 0, len(data) + 1
	case data[index] < 0x80:
		u, index = int64(data[index]), index+1
	case index+1 < len(data) && data[index+1] < 0x80:
		u, index = int64(data[index]&0x7f)|int64(data[index+1])<<7, index+2
	default:
		v, n := kbin.Varlong(data[index:])
		if n <= 0 {
			return 0, len(data) + 1
		}
		return v, index + n
	}
	return u>>1 ^ -(u & 1), index
}

// readBytes returns nil for a null field.
func readBytes(data []byte, index int) ([]byte, int) {
	size, index := readVarint(data, index)
	switch {
	case size < 0:
		return nil, index
	case size > int64(len(data)-index):
		return nil, len(data) + 1
	}
	end := index + int(size)
	return data[index:end:end], end
}

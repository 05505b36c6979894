package record

import "slices"

// CloneBuffer lets copies of keys and values share one allocation. Make it with a
// length of zero and the capacity for all of them.
type CloneBuffer []byte

// CloneBytes returns a copy of data, which is nil if data is.
func (b *CloneBuffer) CloneBytes(data []byte) []byte {
	if data == nil {
		return nil
	}
	*b = append(*b, data...)
	return slices.Clip((*b)[len(*b)-len(data):])
}

// CloneHeaders returns a copy of headers and of their values.
func (b *CloneBuffer) CloneHeaders(headers []Header) []Header {
	headers = slices.Clone(headers)
	for i := range headers {
		headers[i].Value = b.CloneBytes(headers[i].Value)
	}
	return headers
}

package jsoncodec

import (
	"strings"
	"sync"
	"unsafe"
)

const (
	// chunkBytes is the size of an allocation that short strings share, and so what one of them retains.
	chunkBytes = 1 << 10

	// maxChunkedBytes is the length above which a string has an allocation of its own.
	maxChunkedBytes = chunkBytes / 4

	// blockBytes is the size of the copy for any string of at most that length. A constant size
	// needs no call and no branch on the length, and the next string overwrites the excess.
	blockBytes = 32
)

// stringCopier replaces the strings of a decoded value that point into its input with copies.
// One goroutine uses it at a time.
type stringCopier struct {
	chunk     *[chunkBytes]byte
	usedBytes int // of chunk; strings refer to them, so they never change
}

var stringCopiers = sync.Pool{New: func() any { return &stringCopier{chunk: new([chunkBytes]byte)} }}

// detachValue makes the value at address, which has layout, refer to no memory of input.
func detachValue(layout *stringLayout, address unsafe.Pointer, input []byte) {
	copier := stringCopiers.Get().(*stringCopier)
	copier.copyStrings(layout, address, 1, input)
	stringCopiers.Put(copier)
}

// copyStrings handles count adjacent values, starting at first.
func (c *stringCopier) copyStrings(layout *stringLayout, first unsafe.Pointer, count int, input []byte) {
	inputAddress := uintptr(unsafe.Pointer(unsafe.SliceData(input)))
	for i := range count {
		value := unsafe.Add(first, uintptr(i)*layout.valueSize)
		for _, offset := range layout.stringOffsets {
			text := (*string)(unsafe.Add(value, offset))
			start := uintptr(unsafe.Pointer(unsafe.StringData(*text))) - inputAddress
			switch {
			case start >= uintptr(len(input)): // it is empty, or the decoder has allocated it
			case len(*text) <= blockBytes && len(input[start:]) >= blockBytes && c.usedBytes <= chunkBytes-blockBytes:
				copyBlock(c.chunk[c.usedBytes:], input[start:])
				*text = c.takeString(len(*text))
			default:
				*text = c.copyString(*text)
			}
		}
		for j := range layout.nested {
			elements, elementCount := layout.nested[j].findElements(value)
			c.copyStrings(layout.nested[j].element, elements, elementCount, input)
		}
	}
}

// copyBlock copies blockBytes in two halves, which the compiler inlines.
func copyBlock(to, from []byte) {
	type half = [blockBytes / 2]byte
	*(*half)(to) = half(from)
	*(*half)(to[blockBytes/2:]) = half(from[blockBytes/2:])
}

func (c *stringCopier) copyString(text string) string {
	if text == "" || len(text) > maxChunkedBytes {
		return strings.Clone(text)
	}
	if c.usedBytes+len(text) > chunkBytes {
		c.chunk, c.usedBytes = new([chunkBytes]byte), 0
	}
	return c.takeString(copy(c.chunk[c.usedBytes:], text))
}

// takeString returns the next length bytes of the chunk, which the caller has written.
func (c *stringCopier) takeString(length int) string {
	c.usedBytes += length
	return unsafe.String(&c.chunk[c.usedBytes-length], length)
}

package delay

// dueHeap is a [container/heap] of nodes, by due time and then offset.
type dueHeap []*node

func (h dueHeap) Len() int { return len(h) }

func (h dueHeap) Less(i, j int) bool {
	return h[i].due < h[j].due || h[i].due == h[j].due && h[i].offset < h[j].offset
}

func (h dueHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = int32(i), int32(j)
}

func (h *dueHeap) Push(item any) {
	n := item.(*node)
	n.heapIndex = int32(len(*h))
	*h = append(*h, n)
}

func (h *dueHeap) Pop() any {
	last := len(*h) - 1
	n := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return n
}

// hasDueBy reports whether some node is due at or before millis.
func (h dueHeap) hasDueBy(millis int64) bool { return len(h) > 0 && h[0].due <= millis }

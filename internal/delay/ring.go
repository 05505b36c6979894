package delay

import "iter"

// links is an item's membership of one [ring]. It is zero outside it.
type links[T any] struct{ previous, next *T }

// ring is an intrusive FIFO queue with removal in constant time. Its methods take the
// function that returns an item's links. The zero value is empty.
type ring[T any] struct{ head *T }

func (r *ring[T]) pushBack(item *T, getLinks func(*T) *links[T]) {
	if r.head == nil {
		r.head, *getLinks(item) = item, links[T]{item, item}
		return
	}
	last := getLinks(r.head).previous
	*getLinks(item) = links[T]{last, r.head}
	getLinks(last).next, getLinks(r.head).previous = item, item
}

func (r *ring[T]) remove(item *T, getLinks func(*T) *links[T]) {
	neighbors := *getLinks(item)
	getLinks(neighbors.previous).next, getLinks(neighbors.next).previous = neighbors.next, neighbors.previous
	*getLinks(item) = links[T]{}
	switch item {
	case neighbors.next:
		r.head = nil
	case r.head:
		r.head = neighbors.next
	}
}

// iterateItems yields the items in order. The ring must not change meanwhile.
func (r *ring[T]) iterateItems(getLinks func(*T) *links[T]) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for item := r.head; item != nil && yield(item); {
			item = getLinks(item).next
			if item == r.head {
				return
			}
		}
	}
}

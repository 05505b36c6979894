package scheduler

const minKeyTableSize = 16

// keyTable maps the hash of a key to the last task of its ordered queue. It is a hash
// table with linear probing: a Go map would hash the hash again, and needs two lookups
// for a swap. The zero value is empty.
type keyTable[S any] struct {
	slots []keySlot[S] // a power of two, at most half in use
	count int
}

type keySlot[S any] struct {
	keyHash uint64 // zero in a free slot
	tail    *Task[S]
}

// getHomeIndex returns the first slot to probe. The lowest bit of keyHash is always set.
func (k *keyTable[S]) getHomeIndex(keyHash uint64) int { return int(keyHash>>33) & (len(k.slots) - 1) }

// findSlot returns the index of keyHash, or else that of the free slot for it.
func (k *keyTable[S]) findSlot(keyHash uint64) int {
	i := k.getHomeIndex(keyHash)
	for k.slots[i].keyHash != keyHash && k.slots[i].keyHash != 0 {
		i = (i + 1) & (len(k.slots) - 1)
	}
	return i
}

// swapTail makes t the tail of its key, and returns the previous one or nil.
func (k *keyTable[S]) swapTail(t *Task[S]) (previous *Task[S]) {
	if 2*k.count >= len(k.slots) {
		k.growSlots()
	}
	slot := &k.slots[k.findSlot(t.keyHash)]
	previous, *slot = slot.tail, keySlot[S]{t.keyHash, t}
	if previous == nil {
		k.count++
	}
	return previous
}

func (k *keyTable[S]) growSlots() {
	previous := k.slots
	k.slots = make([]keySlot[S], max(2*len(previous), minKeyTableSize))
	for _, slot := range previous {
		if slot.keyHash != 0 {
			k.slots[k.findSlot(slot.keyHash)] = slot
		}
	}
}

// deleteKey removes keyHash if it is present. A key must have been added before.
func (k *keyTable[S]) deleteKey(keyHash uint64) {
	free, mask := k.findSlot(keyHash), len(k.slots)-1
	if k.slots[free].keyHash == 0 {
		return
	}
	// An entry moves back if the free slot lies between its home and itself.
	for i := (free + 1) & mask; k.slots[i].keyHash != 0; i = (i + 1) & mask {
		if (i-k.getHomeIndex(k.slots[i].keyHash))&mask >= (i-free)&mask {
			k.slots[free], free = k.slots[i], i
		}
	}
	k.slots[free] = keySlot[S]{}
	k.count--
}

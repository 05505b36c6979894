package scheduler

// readyList is a FIFO list of tasks, linked by link.
type readyList[S any] struct{ head, tail *Task[S] }

func (l *readyList[S]) pushBack(t *Task[S]) {
	if l.tail == nil {
		l.head = t
	} else {
		l.tail.link = t
	}
	l.tail = t
}

func (l *readyList[S]) pushFront(t *Task[S]) {
	if l.tail == nil {
		l.tail = t
	}
	t.link, l.head = l.head, t
}

func (l *readyList[S]) popFront() {
	t := l.head
	l.head, t.link = t.link, nil
	if l.head == nil {
		l.tail = nil
	}
}

// filterTasks removes the tasks for which keep is false, and returns how many remain.
func (l *readyList[S]) filterTasks(keep func(*Task[S]) bool) (count int) {
	t := l.head
	*l = readyList[S]{}
	for t != nil {
		next := t.link
		t.link = nil
		if keep(t) {
			l.pushBack(t)
			count++
		}
		t = next
	}
	return count
}

// peekLimits is what remains of the limits of one Peek.
type peekLimits struct{ maxRecords, maxBytes int }

// admitTask reports whether a task may follow taskCount others, and charges it.
// The first task may exceed maxBytes.
func (l *peekLimits) admitTask(taskCount int, batchLimit, byteCount int32) bool {
	if batchLimit > 0 {
		l.maxRecords = min(l.maxRecords, int(batchLimit))
	}
	l.maxBytes -= int(byteCount)
	return taskCount < l.maxRecords && (l.maxBytes >= 0 || taskCount == 0)
}

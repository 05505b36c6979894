package scheduler

// fairQueue replaces the ready list when records have tenants. Each tenant has a
// ready list of its own, and the tenants that may start a handler take turns.
type fairQueue[S any] struct {
	maxRunning int                   // work units of one tenant; zero for no limit
	tenants    map[uint64]*tenant[S] // only those with a ready task or a running unit
	lastUsed   *tenant[S]            // saves the map lookup for a run of one tenant's tasks
	head, tail *tenant[S]            // the turn order, linked by next
	turnCount  int
}

type tenant[S any] struct {
	key          uint64
	ready        readyList[S]
	readyCount   int
	runningCount int
	next         *tenant[S]
	hasTurn      bool
}

func (q *fairQueue[S]) ensureTenant(key uint64) *tenant[S] {
	if q.lastUsed != nil && q.lastUsed.key == key {
		return q.lastUsed
	}
	owner := q.tenants[key]
	if owner == nil {
		owner = &tenant[S]{key: key}
		q.tenants[key] = owner
	}
	q.lastUsed = owner
	return owner
}

// updateTenant gives owner a turn if it may start a task, and removes it if it is unused.
func (q *fairQueue[S]) updateTenant(owner *tenant[S]) {
	switch {
	case owner.hasTurn:
	case owner.readyCount == 0 && owner.runningCount == 0:
		delete(q.tenants, owner.key)
		q.lastUsed = nil
	case owner.readyCount > 0 && (q.maxRunning == 0 || owner.runningCount < q.maxRunning):
		if q.tail == nil {
			q.head = owner
		} else {
			q.tail.next = owner
		}
		q.tail, owner.hasTurn = owner, true
		q.turnCount++
	}
}

// popTurn removes the first tenant from the turn order.
func (q *fairQueue[S]) popTurn() *tenant[S] {
	owner := q.head
	q.head, owner.next, owner.hasTurn = owner.next, nil, false
	if q.head == nil {
		q.tail = nil
	}
	q.turnCount--
	return owner
}

func (q *fairQueue[S]) pushBack(t *Task[S]) {
	owner := q.ensureTenant(t.Tenant())
	owner.ready.pushBack(t)
	owner.readyCount++
	q.updateTenant(owner)
}

func (q *fairQueue[S]) pushFront(t *Task[S]) {
	owner := q.ensureTenant(t.Tenant())
	owner.ready.pushFront(t)
	owner.readyCount++
	q.updateTenant(owner)
}

func (q *fairQueue[S]) getFirstTask() *Task[S] {
	if q.head == nil {
		return nil
	}
	return q.head.ready.head
}

// peekTasks is Scheduler.Peek. It takes equal shares from the first tenantCount tenants.
func (q *fairQueue[S]) peekTasks(tasks []*Task[S], tenantCount int, limits peekLimits) (_ []*Task[S], isFull bool) {
	for owner := q.head; tenantCount > 0; owner, tenantCount = owner.next, tenantCount-1 {
		end := len(tasks) + (limits.maxRecords-len(tasks)+tenantCount-1)/tenantCount
		t := owner.ready.head
		for ; t != nil && len(tasks) < end; t = t.link {
			if !limits.admitTask(len(tasks), t.BatchLimit, t.byteCount) {
				return tasks, true
			}
			tasks = append(tasks, t)
		}
		if len(tasks) >= limits.maxRecords {
			return tasks, true
		}
		isFull = isFull || t != nil
	}
	return tasks, isFull
}

// startTasks removes the result of peekTasks, and counts one running unit for each
// of its tenants, whose keys it appends to keys.
func (q *fairQueue[S]) startTasks(tasks []*Task[S], keys []uint64) []uint64 {
	for len(tasks) > 0 {
		owner := q.popTurn()
		for len(tasks) > 0 && tasks[0] == owner.ready.head {
			owner.ready.popFront()
			owner.readyCount--
			tasks = tasks[1:]
		}
		owner.runningCount++
		keys = append(keys, owner.key)
		q.updateTenant(owner)
	}
	return keys
}

func (q *fairQueue[S]) endUnit(key uint64) {
	owner := q.ensureTenant(key)
	owner.runningCount--
	q.updateTenant(owner)
}

// filterTasks removes the ready tasks for which keep is false. The turn order stays.
func (q *fairQueue[S]) filterTasks(keep func(*Task[S]) bool) {
	for _, owner := range q.tenants {
		owner.readyCount = owner.ready.filterTasks(keep)
	}
	for range q.turnCount {
		q.updateTenant(q.popTurn())
	}
}

// EnableFairness makes s take tasks from their tenants in turn, with at most
// maxRunning work units for each if that is positive. If mixesTenants is set, one
// Peek serves several tenants. It must precede Add, and needs unordered partitions.
func (s *Scheduler[S]) EnableFairness(maxRunning int, mixesTenants bool) {
	s.fair, s.mixesTenants = &fairQueue[S]{maxRunning: maxRunning, tenants: map[uint64]*tenant[S]{}}, mixesTenants
}

// TenantCount returns the number of tenants that have a ready or a running task.
func (s *Scheduler[S]) TenantCount() int { return len(s.fair.tenants) }

// EndUnit records that the handler of a work unit has returned. tenants is the result of Start.
func (s *Scheduler[S]) EndUnit(tenants []uint64) {
	for _, key := range tenants {
		s.fair.endUnit(key)
	}
}

// ListOverflow returns up to limit ready tasks of the tenants that have more than
// allowance, none of them from the delay queue. Such a tenant keeps its first
// allowance tasks, unless the delay queue supplies it: those would only hold up their partition.
func (s *Scheduler[S]) ListOverflow(allowance, limit int) (overflow []*Task[S]) {
	for _, owner := range s.fair.tenants {
		if owner.readyCount <= allowance {
			continue
		}
		keepCount := allowance
		for t := owner.ready.head; t != nil && keepCount > 0; t = t.link {
			if t.Group.Queue != nil {
				keepCount = 0
			}
		}
		for t := owner.ready.head; t != nil && len(overflow) < limit; t = t.link {
			keepCount--
			if keepCount < 0 && t.Group.Queue == nil {
				overflow = append(overflow, t)
			}
		}
	}
	return overflow
}

package scheduler

import "iter"

// ReadyTasks yields the tasks that could run next, each tenant's in their order.
func (s *Scheduler[S]) ReadyTasks() iter.Seq[*Task[S]] {
	return func(yield func(*Task[S]) bool) {
		yieldList := func(list *readyList[S]) bool {
			for t := list.head; t != nil; t = t.link {
				if !yield(t) {
					return false
				}
			}
			return true
		}
		if s.fair == nil {
			yieldList(&s.ready)
			return
		}
		owner := s.fair.head
		for owner != nil && yieldList(&owner.ready) {
			owner = owner.next
		}
	}
}

// MoveToFront makes t, which ReadyTasks has yielded, the result of FirstReady.
func (s *Scheduler[S]) MoveToFront(t *Task[S]) {
	list := &s.ready
	if s.fair != nil {
		owner := s.fair.tenants[t.Tenant()]
		for s.fair.head != owner {
			s.fair.updateTenant(s.fair.popTurn())
		}
		list = &owner.ready
	}
	list.filterTasks(func(other *Task[S]) bool { return other != t })
	list.pushFront(t)
}

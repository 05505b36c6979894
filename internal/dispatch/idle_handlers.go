package dispatch

// publishIdleCount publishes [source.Sink.CountIdleHandlers]. demand is that of the sources.
func (f *flowControl) publishIdleCount(busyCount, demand int) {
	idleCount := f.controls.concurrency - busyCount
	switch {
	case f.circuit.isOpen():
		idleCount = min(demand, 1) // a probe needs a record that has not failed
	case f.scheduler.FirstReady() != nil, !f.acceptsWork():
		idleCount = 0
	case f.config.isPuller():
		idleCount = min(f.pollCount, 1)
	}
	publishDemand(&f.idleCount, max(idleCount, 0))
}

func (s *sink) CountIdleHandlers() int { return int(s.flow.idleCount.Load()) }

package dispatch

// delaySink is the [source.DelaySink] of a run.
type delaySink struct {
	*sink
	fairness *fairness
}

func (s delaySink) Demand() int      { return int(s.flow.entryDemand.Load()) }
func (s delaySink) TenantLimit() int { return int(s.fairness.tenantLimit.Load()) }

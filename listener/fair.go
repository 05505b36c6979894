package listener

// FairBy shares the handlers among tenants, which take turns. tenantOf returns the
// tenant of a record. It must be fast and safe for concurrent use, and must not
// change the record.
//
// While the handlers are the limit, the listener reads ahead and moves a tenant's
// backlog to the delay queue, so that other tenants do not wait behind it. That changes the
// order of records: it needs a share group, or a consumer group with [Unordered].
func FairBy(tenantOf func(r *Raw) string) Option {
	return func(s *settings) {
		s.require(tenantOf != nil, "FairBy: the function is nil")
		s.FairKey = tenantOf
	}
}

// MaxConcurrencyPerKey limits how many handlers run at once, in this process, for
// each tenant of [FairBy]. A [Batch] counts once for each tenant that it contains.
// The default is no limit but [Concurrency].
func MaxConcurrencyPerKey(n int) Option {
	return func(s *settings) {
		s.require(n >= 1, "MaxConcurrencyPerKey must be at least 1, not %d", n)
		s.MaxPerTenant = min(n, maxConcurrency)
	}
}

func (s *settings) validateFairness(isOrdered bool) {
	s.require(s.FairKey != nil || s.MaxPerTenant <= 0, "MaxConcurrencyPerKey needs FairBy, which gives the key")
	s.require(s.FairKey == nil || !isOrdered,
		"FairBy lets records overtake each other, which would break the order of a partition or key: use a share group, or consumer.Unordered")
}

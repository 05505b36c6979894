package delay

// tenantReserveBytes is the size of the payloads that a tenant may load from the
// cache's reserve. It may always load one.
const tenantReserveBytes = 64 << 10

// tenant is the due entries with one value of DelayState.Tenant.
type tenant struct {
	id             uint64
	nodes          [payloadStateCount]ring[node]
	cachedBytes    int // of those nodes whose payloads are requested or loaded
	deliveredCount int // unsettled entries
	links          [rotationCount]links[tenant]
}

// rotation is a round-robin queue of the tenants that can use one service.
type rotation uint8

const (
	deliveryRotation rotation = iota // it has a loaded entry, and is below the limit
	reserveRotation                  // it will soon have no loaded entry, and is below the limit
	refillRotation                   // it has an entry whose payload is not requested
	rotationCount
)

var tenantLinks = [rotationCount]func(*tenant) *links[tenant]{
	func(t *tenant) *links[tenant] { return &t.links[deliveryRotation] },
	func(t *tenant) *links[tenant] { return &t.links[reserveRotation] },
	func(t *tenant) *links[tenant] { return &t.links[refillRotation] },
}

func getNodeLinks(n *node) *links[node] { return &n.links }

// addNode queues n. The caller then calls updateTenant.
func (t *tenant) addNode(n *node) {
	t.nodes[n.payloadState].pushBack(n, getNodeLinks)
	t.cachedBytes += n.cachedBytes()
}

// removeNode undoes addNode. The caller then calls updateTenant.
func (t *tenant) removeNode(n *node) {
	t.nodes[n.payloadState].remove(n, getNodeLinks)
	t.cachedBytes -= n.cachedBytes()
}

// tenantTable has the tenants with a due or an unsettled entry, and no others.
type tenantTable struct {
	// limit bounds a tenant's deliveredCount, unless it is zero. A rise applies to a
	// tenant that was at the limit from its next change on.
	limit     int
	byID      map[uint64]*tenant
	rotations [rotationCount]ring[tenant]
}

func (table *tenantTable) ensureTenant(id uint64) *tenant {
	t := table.byID[id]
	if t == nil {
		t = &tenant{id: id}
		table.byID[id] = t
	}
	return t
}

func (table *tenantTable) isBelowLimit(t *tenant) bool {
	return table.limit <= 0 || t.deliveredCount < table.limit
}

// updateTenant puts t into the rotations that it qualifies for, and forgets it if it is empty.
func (table *tenantTable) updateTenant(t *tenant) {
	isBelowLimit, unloaded := table.isBelowLimit(t), t.nodes[payloadAbsent].head
	for r, qualifies := range [rotationCount]bool{
		deliveryRotation: isBelowLimit && t.nodes[payloadLoaded].head != nil,
		reserveRotation:  isBelowLimit && unloaded != nil && (t.cachedBytes == 0 || t.cachedBytes+unloaded.payloadBytes() <= tenantReserveBytes),
		refillRotation:   unloaded != nil,
	} {
		switch isMember := t.links[r].next != nil; {
		case qualifies && !isMember:
			table.rotations[r].pushBack(t, tenantLinks[r])
		case isMember && !qualifies:
			table.rotations[r].remove(t, tenantLinks[r])
		}
	}
	if t.deliveredCount == 0 && t.nodes == [payloadStateCount]ring[node]{} {
		delete(table.byID, t.id)
	}
}

// rotateTenants returns the tenant whose turn it is in r, or nil, and makes it the last.
func (table *tenantTable) rotateTenants(r rotation) *tenant {
	t := table.rotations[r].head
	if t != nil {
		table.rotations[r].head = t.links[r].next
	}
	return t
}

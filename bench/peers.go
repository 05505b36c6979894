package main

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"time"
)

// peer is a consumer implementation for one workload type. Each file registers its peers with
// addPeers.
type peer struct {
	name     string
	kind     workloadType
	tasks    []task              // nil for taskRaw
	supports func(workload) bool // nil for every workload of its kind and tasks

	needsPostgres bool
	stopDelay     time.Duration // between the last record and the stop

	// run consumes j.Topic as j.Group, passing each record to h. When ctx
	// ends it settles what it has handled and returns.
	run func(ctx context.Context, j job, h *handler) error

	// jvm is set instead of run for a peer in Java.
	jvm *jvmPeer

	// countUnsettled, if set, replaces the lag of j.Group in verifyRun: it counts the
	// records that are not settled on the broker.
	countUnsettled func(ctx context.Context, c *cluster, j job) (int64, error)
}

func (p peer) String() string { return p.name }

var peers []peer

// addPeers is for a package-level `var _ =` in the peer's file.
func addPeers(ps ...peer) bool {
	peers = append(peers, ps...)
	return true
}

func (p peer) hasKindAndTask(w workload) bool {
	return p.kind == w.Kind && (slices.Contains(p.tasks, w.Task) || p.tasks == nil && w.Task == taskRaw)
}

func findPeer(w workload, name string) peer {
	return peers[slices.IndexFunc(peers, func(p peer) bool { return p.hasKindAndTask(w) && p.name == name })]
}

func isHark(name string) bool { return strings.HasPrefix(name, "hark") }

// comparePeerNames puts Hark before the others.
func comparePeerNames(a, b string) int {
	if isHark(a) != isHark(b) {
		if isHark(a) {
			return -1
		}
		return 1
	}
	return cmp.Compare(a, b)
}

func selectPeers(w workload, selected *regexp.Regexp) []peer {
	ps := slices.DeleteFunc(slices.Clone(peers), func(p peer) bool {
		return !p.hasKindAndTask(w) || !selected.MatchString(p.name) || p.supports != nil && !p.supports(w) ||
			w.HarkAndFranzOnly && !isHark(p.name) && !strings.HasPrefix(p.name, "franz-go")
	})
	slices.SortFunc(ps, func(a, b peer) int { return comparePeerNames(a.name, b.name) })
	return ps
}

// Predicates for peer.supports.
func matchesNone(workload) bool          { return false }
func hasBacklog(w workload) bool         { return !w.Live }
func isKeyOrdered(w workload) bool       { return w.Order == byKey }
func isNotKeyOrdered(w workload) bool    { return w.Order != byKey }
func isTransactional(w workload) bool    { return w.Transactional }
func isNotTransactional(w workload) bool { return !w.Transactional }
func isMaxThroughput(w workload) bool    { return !w.Live && w.HandlerTime == 0 && w.Order != byKey }

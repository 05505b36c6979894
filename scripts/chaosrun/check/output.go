package check

// checkDueTimes verifies that no handler gets a scheduled record early. A snoozed
// record may come early only if a fault can have undone its snooze.
func (j *verifier) checkDueTimes() {
	isSnoozed := map[uint32]bool{}
	for _, h := range j.group.Calls {
		r := j.Records[h.Record]
		if h.Start < r.Due && (r.IsScheduled || isSnoozed[h.Record] && !j.isRepeatAllowed(AllSlots, Interval{r.Sent, h.Start})) {
			j.addViolation(Early, "%s, due at %v, ran on %v", j.describeRecord(h.Record), r.Due, h)
		}
		if h.Snoozed {
			isSnoozed[h.Record] = true
		}
	}
}

// checkOutputs verifies that each good record of Group.OutputsOf has a reply, and that
// the first replies of one key have the order of their records. A transactional group has no others.
func (j *verifier) checkOutputs() {
	if j.group.OutputsOf == "" {
		return
	}
	firstIndexes := make([]int32, len(j.Records)) // by record ID: the index of its first reply plus 1, or 0
	for i, id := range j.group.Outputs {
		switch {
		case int(id) >= len(j.Records):
			j.addViolation(Corrupted, "a reply has a value that was never sent")
		case firstIndexes[id] == 0:
			firstIndexes[id] = int32(i + 1)
		case j.group.IsTransactional:
			j.addViolation(WrittenTwice, "%s has several replies", j.describeRecord(id))
		}
	}
	for stream, ids := range j.streams {
		if j.Streams[stream].Topic != j.group.OutputsOf {
			continue
		}
		var latestIndexes [256]int32 // by key
		for _, id := range ids {
			switch r, index := j.Records[id], firstIndexes[id]; {
			case r.Poison, r.Sent < j.group.OutputsFrom:
			case index == 0:
				j.addViolation(OutputLost, "%s", j.describeRecord(id))
			case j.group.Order == Unordered || r.Due != 0:
			case index < latestIndexes[r.Key]:
				j.addViolation(OutputOutOfOrder, "that of %s precedes that of an earlier record", j.describeRecord(id))
			default:
				latestIndexes[r.Key] = index
			}
		}
	}
}

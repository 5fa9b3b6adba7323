package history

import (
	"maps"
	"slices"
)

// requiredRecord is a record that was acknowledged or shown, and so must stay.
type requiredRecord struct {
	*Write
	offset    int64
	committed bool // A reader with read_committed must get it too.
}

// requiredRecords lists a record twice if it was both acknowledged and shown. It leaves out those that were deleted on purpose.
func (c *checker) requiredRecords(p Partition) (list []requiredRecord) {
	add := func(w *Write, offset int64) {
		committed := w.Txn == nil || w.Txn.outcome == succeeded || c.tookEffect[w.Txn]
		if offset >= c.trimmed[p] {
			list = append(list, requiredRecord{w, offset, committed})
		}
	}
	for _, w := range c.writes {
		if w.Partition == p && w.outcome == succeeded && !w.Weak && !w.scheduled() {
			add(w, w.offset)
		}
	}

	for at, r := range c.shown {
		if at.Partition == p {
			add(c.byID[r.ID], at.offset)
		}
	}
	return list
}

// checkKept demands that every replica holds every required record.
func (c *checker) checkKept(log Log) {
	required := c.requiredRecords(log.Partition)
	for _, replica := range log.Replicas {
		if log.Compacted {
			c.checkKeys(replica, required)
			continue
		}
		all, committed := idsByOffset(replica.All), idsByOffset(replica.Committed)
		for _, p := range required {
			absent := all[p.offset] != p.ID
			hidden := p.committed && committed[p.offset] != p.ID
			if absent || hidden {
				c.reportMissing(replica, p)
			}
		}
	}
}

func idsByOffset(records []Record) map[int64]string {
	ids := make(map[int64]string, len(records))
	for _, r := range records {
		ids[r.Offset] = r.ID
	}
	return ids
}

func (c *checker) reportMissing(replica Replica, p requiredRecord) {
	kind := Unseen
	if n := len(replica.All); n > 0 && replica.All[n-1].Offset >= p.offset {
		kind = Lost
	}
	c.report(kind, "node %d lacks %s at offset %d of %v", replica.Node, p.ID, p.offset, p.Partition)
	if p.Txn != nil && c.tookEffect[p.Txn] {
		c.report(Torn, "%s took effect without %s on node %d", p.Txn.name, p.ID, replica.Node)
	}
}

// checkKeys is checkKept for a compacted log. It demands each key's last required value, or a later one.
func (c *checker) checkKeys(replica Replica, required []requiredRecord) {
	newest := map[string]requiredRecord{}
	for _, p := range required {
		old, ok := newest[p.Key]
		isNewer := !ok || p.offset > old.offset
		if p.committed && isNewer {
			newest[p.Key] = p
		}
	}

	last := lastByKey(replica.Committed)
	for key, p := range newest {
		r, present := last[key]
		switch {
		case present && r.Offset >= p.offset:
			// The key has this value or a later one.
		case p.Tombstone && present && !r.Tombstone:
			c.report(Revived, "node %d has %s for key %q of %v, which was deleted at offset %d",
				replica.Node, r.ID, key, p.Partition, p.offset)
		case p.Tombstone:
			// The key is deleted, and the cleaner may remove the tombstone too.
		case present || !c.maybeDeletedAfter(p):
			c.reportMissing(replica, p)
		}
	}
}

// maybeDeletedAfter reports whether a tombstone in doubt can have removed the
// key and then gone itself.
func (c *checker) maybeDeletedAfter(p requiredRecord) bool {
	return slices.ContainsFunc(c.writes, func(w *Write) bool {
		deletesKey := w.Tombstone && w.Partition == p.Partition && w.Key == p.Key
		hadNoEffect := w.outcome == refused || w.Txn.aborted()
		if !deletesKey || hadNoEffect {
			return false
		}
		offset, known := c.offsetOf[w.ID]
		return !known || w.Weak || offset > p.offset
	})
}

func lastByKey(records []Record) map[string]Record {
	last := map[string]Record{}
	for _, r := range records {
		last[r.Key] = r
	}
	return last
}

// compareReplicas compares batch by batch, or key by key where each replica
// compacts in its own time.
func (c *checker) compareReplicas(log Log) {
	for i := 1; i < len(log.Replicas); i++ {
		a, b := log.Replicas[0], log.Replicas[i]
		differ := func(what string, x, y any) {
			c.report(ReplicasDiffer, "%s of %v: node %d has %+v, node %d has %+v", what, log.Partition, a.Node, x, b.Node, y)
		}
		if !log.Compacted {
			if x, y, ok := firstDifference(a.Batches, b.Batches); ok {
				differ("batches", x, y)
			} else if x, y, ok := firstDifference(a.Committed, b.Committed); ok {
				differ("committed records", x, y)
			}
			continue
		}

		x, y := liveKeys(a), liveKeys(b)
		either := maps.Clone(x)
		maps.Copy(either, y)
		for key := range either {
			if x[key] != y[key] {
				differ("a key", x[key], y[key])
			}
		}

		// A batch that both have kept must come from the same leader.
		epochs := map[int64]int32{}
		for _, batch := range a.Batches {
			epochs[batch.Base] = batch.LeaderEpoch
		}
		for _, batch := range b.Batches {
			if epoch, ok := epochs[batch.Base]; ok && epoch != batch.LeaderEpoch {
				differ("leader epochs", epoch, batch)
			}
		}
	}
}

func liveKeys(r Replica) map[string]Record {
	last := lastByKey(r.Committed)
	maps.DeleteFunc(last, func(_ string, r Record) bool { return r.Tombstone })
	return last
}

// firstDifference gives the zero value for a list that has ended.
func firstDifference[T comparable](a, b []T) (x, y T, found bool) {
	i := 0
	for i < len(a) && i < len(b) && a[i] == b[i] {
		i++
	}
	if i < len(a) {
		x = a[i]
	}
	if i < len(b) {
		y = b[i]
	}
	return x, y, i < len(a) || i < len(b)
}

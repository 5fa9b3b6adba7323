package history

import (
	"maps"
	"slices"
)

// promise is a record that was acknowledged or shown, and so must stay.
type promise struct {
	*Write
	offset    int64
	committed bool // read_committed must show it too
}

func (c *checker) promises(p Partition) (list []promise) {
	add := func(w *Write, offset int64) {
		committed := w.Txn == nil || w.Txn.outcome == succeeded || c.took[w.Txn]
		if offset >= c.trimmed[p] {
			list = append(list, promise{w, offset, committed})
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

func (c *checker) checkKept(log Log) {
	promises := c.promises(log.Partition)
	for _, replica := range log.Replicas {
		if log.Compacted {
			c.checkKeys(replica, promises)
			continue
		}
		all, committed := idsByOffset(replica.All), idsByOffset(replica.Committed)
		for _, p := range promises {
			if all[p.offset] != p.ID || p.committed && committed[p.offset] != p.ID {
				c.missing(replica, p)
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

func (c *checker) missing(replica Replica, p promise) {
	kind := Unseen
	if n := len(replica.All); n > 0 && replica.All[n-1].Offset >= p.offset {
		kind = Lost
	}
	c.find(kind, "node %d lacks %s at offset %d of %v", replica.Node, p.ID, p.offset, p.Partition)
	if p.Txn != nil && c.took[p.Txn] {
		c.find(Torn, "%s took effect without %s on node %d", p.Txn.name, p.ID, replica.Node)
	}
}

// checkKeys demands of a compacted log each key's last promised value, or a later one.
func (c *checker) checkKeys(replica Replica, promises []promise) {
	newest := map[string]promise{}
	for _, p := range promises {
		if old, ok := newest[p.Key]; p.committed && (!ok || p.offset > old.offset) {
			newest[p.Key] = p
		}
	}
	last := lastByKey(replica.Committed)
	for key, p := range newest {
		r, present := last[key]
		switch {
		case present && r.Offset >= p.offset:
		case p.Tombstone && present && !r.Tombstone:
			c.find(Revived, "node %d has %s for key %q of %v, which was deleted at offset %d", replica.Node, r.ID, key, p.Partition, p.offset)
		case p.Tombstone:
		case present || !c.maybeDeletedAfter(p):
			c.missing(replica, p)
		}
	}
}

// maybeDeletedAfter reports whether a tombstone in doubt can have removed the
// key and then gone itself.
func (c *checker) maybeDeletedAfter(p promise) bool {
	return slices.ContainsFunc(c.writes, func(w *Write) bool {
		if !w.Tombstone || w.Partition != p.Partition || w.Key != p.Key || w.outcome == refused || w.Txn.aborted() {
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
			c.find(ReplicasDiffer, "%s of %v: node %d has %+v, node %d has %+v", what, log.Partition, a.Node, x, b.Node, y)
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

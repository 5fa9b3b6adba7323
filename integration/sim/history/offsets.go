package history

import "slices"

// NoOffset is what a group without a committed offset answers.
const NoOffset = -1

type slot struct {
	group string
	Partition
}

// Commit is one attempt to commit an offset. No two of a group and partition
// may name the same offset.
type Commit struct {
	slot
	offset      int64
	txn         *Txn
	refused     bool
	start, done int
}

// OffsetFetch is one attempt to read a committed offset. With transactional
// commits it must ask for stable offsets.
type OffsetFetch struct {
	slot
	offset      int64
	start, done int
}

// SendCommit records a commit before it leaves the client. txn may be nil.
func (h *History) SendCommit(group string, p Partition, offset int64, txn *Txn) *Commit {
	c := &Commit{slot: slot{group, p}, offset: offset, txn: txn}
	h.record(func() { c.start, h.commits = h.clock, append(h.commits, c) })
	return c
}

// AckCommit records that the coordinator accepted a commit.
func (h *History) AckCommit(c *Commit) { h.record(func() { c.done = h.clock }) }

// RefuseCommit records an error that promises that nothing was committed.
func (h *History) RefuseCommit(c *Commit) { h.record(func() { c.refused = true }) }

// SendFetch records a fetch before it leaves the client.
func (h *History) SendFetch(group string, p Partition) *OffsetFetch {
	f := &OffsetFetch{slot: slot{group, p}}
	h.record(func() { f.start, h.fetches = h.clock, append(h.fetches, f) })
	return f
}

// Fetched records the answer to a fetch.
func (h *History) Fetched(f *OffsetFetch, offset int64) {
	h.record(func() { f.offset, f.done = offset, h.clock })
}

// checkOffsetFetches treats each offset as a register: a fetch may not return
// a commit that was in place before a later one began, if that one was in place
// before the fetch began. A commit in doubt may land at any time.
func (c *checker) checkOffsetFetches() {
	inPlace := map[*Commit]int{} // by when
	for _, commit := range c.commits {
		if commit.txn == nil {
			inPlace[commit] = commit.done
		} else if commit.done != 0 {
			inPlace[commit] = commit.txn.ended
		}
	}
	answers := map[*OffsetFetch]*Commit{}
	for _, f := range c.fetches {
		if f.done == 0 || f.offset == NoOffset {
			continue
		}
		if commit := c.commitBehind(f); commit != nil {
			answers[f], c.took[commit.txn] = commit, true
			if at := inPlace[commit]; at == 0 || f.done < at {
				inPlace[commit] = f.done
			}
		}
	}
	for _, f := range c.fetches {
		got := answers[f]
		if f.done == 0 || got == nil && f.offset != NoOffset {
			continue
		}
		for _, later := range c.commits {
			replaces := got == nil || inPlace[got] < later.start
			if at := inPlace[later]; later.slot == f.slot && at != 0 && at < f.start && replaces {
				c.find(OffsetWentBack, "group %s answered %d for %v after %d was committed", f.group, f.offset, f.Partition, later.offset)
				break
			}
		}
	}
}

func (c *checker) commitBehind(f *OffsetFetch) *Commit {
	i := slices.IndexFunc(c.commits, func(commit *Commit) bool { return commit.slot == f.slot && commit.offset == f.offset })
	if i < 0 {
		c.find(Phantom, "group %s answered %d for %v", f.group, f.offset, f.Partition)
		return nil
	}
	commit := c.commits[i]
	if commit.refused || commit.txn.aborted() || commit.txn != nil && f.done < commit.txn.asked {
		c.find(AbortedRead, "group %s answered %d for %v, which was not committed", f.group, f.offset, f.Partition)
		return nil
	}
	return commit
}

package history

import "slices"

// NoOffset is what a group without a committed offset answers.
const NoOffset = -1

type groupPartition struct {
	group string
	Partition
}

// Commit is one attempt to commit an offset. No two of a group and partition
// may name the same offset.
type Commit struct {
	groupPartition
	offset             int64
	txn                *Txn
	refused            bool
	sentAt, answeredAt int // These are ticks of History.clock. answeredAt is 0 without an acknowledgement.
}

// OffsetFetch is one attempt to read a committed offset. With transactional
// commits it must ask for stable offsets.
type OffsetFetch struct {
	groupPartition
	offset             int64
	sentAt, answeredAt int // These are ticks of History.clock. answeredAt is 0 without an answer.
}

// SendCommit records a commit before it leaves the client. txn may be nil.
func (h *History) SendCommit(group string, p Partition, offset int64, txn *Txn) *Commit {
	c := &Commit{groupPartition: groupPartition{group, p}, offset: offset, txn: txn}
	h.record(func() {
		c.sentAt = h.clock
		h.commits = append(h.commits, c)
	})
	return c
}

// AckCommit records that the coordinator accepted a commit.
func (h *History) AckCommit(c *Commit) { h.record(func() { c.answeredAt = h.clock }) }

// RefuseCommit records an error that promises that nothing was committed.
func (h *History) RefuseCommit(c *Commit) { h.record(func() { c.refused = true }) }

// SendFetch records a fetch before it leaves the client.
func (h *History) SendFetch(group string, p Partition) *OffsetFetch {
	f := &OffsetFetch{groupPartition: groupPartition{group, p}}
	h.record(func() {
		f.sentAt = h.clock
		h.fetches = append(h.fetches, f)
	})
	return f
}

// Fetched records the answer to a fetch.
func (h *History) Fetched(f *OffsetFetch, offset int64) {
	h.record(func() { f.offset, f.answeredAt = offset, h.clock })
}

// checkOffsetFetches treats each committed offset as a linearizable register. A fetch must not return commit A if A was in effect
// before commit B began, and B was in effect before the fetch began. A commit in doubt may take effect at any time.
func (c *checker) checkOffsetFetches() {
	answers, effectiveBy := c.matchFetchesToCommits()
	for _, f := range c.fetches {
		got := answers[f]
		alreadyReported := got == nil && f.offset != NoOffset
		if f.answeredAt == 0 || alreadyReported {
			continue
		}
		for _, later := range c.commits {
			replacesGot := got == nil || effectiveBy[got] < later.sentAt
			precedesFetch := effectiveBy[later] != 0 && effectiveBy[later] < f.sentAt
			if later.groupPartition == f.groupPartition && replacesGot && precedesFetch {
				c.report(OffsetWentBack, "group %s answered %d for %v after %d was committed", f.group, f.offset, f.Partition, later.offset)
				break
			}
		}
	}
}

// matchFetchesToCommits returns the commit that each fetch returned, and the tick by which each commit is known to have been in
// effect, or 0. That is when it was acknowledged, when its transaction was, or when a fetch first returned it.
func (c *checker) matchFetchesToCommits() (answers map[*OffsetFetch]*Commit, effectiveBy map[*Commit]int) {
	effectiveBy = map[*Commit]int{}
	for _, commit := range c.commits {
		if commit.txn == nil {
			effectiveBy[commit] = commit.answeredAt
		} else if commit.answeredAt != 0 {
			effectiveBy[commit] = commit.txn.committedAt
		}
	}

	answers = map[*OffsetFetch]*Commit{}
	for _, f := range c.fetches {
		if f.answeredAt == 0 || f.offset == NoOffset {
			continue
		}
		commit := c.commitBehind(f)
		if commit == nil {
			continue
		}
		answers[f] = commit
		c.tookEffect[commit.txn] = true
		if tick := effectiveBy[commit]; tick == 0 || f.answeredAt < tick {
			effectiveBy[commit] = f.answeredAt
		}
	}
	return answers, effectiveBy
}

// commitBehind returns the commit whose offset the fetch got. If there is none, or it must not be seen, it reports that and returns nil.
func (c *checker) commitBehind(f *OffsetFetch) *Commit {
	i := slices.IndexFunc(c.commits, func(commit *Commit) bool {
		return commit.groupPartition == f.groupPartition && commit.offset == f.offset
	})
	if i < 0 {
		c.report(Phantom, "group %s answered %d for %v", f.group, f.offset, f.Partition)
		return nil
	}

	commit := c.commits[i]
	stillOpen := commit.txn != nil && f.answeredAt < commit.txn.commitSentAt
	if commit.refused || commit.txn.aborted() || stillOpen {
		c.report(AbortedRead, "group %s answered %d for %v, which was not committed", f.group, f.offset, f.Partition)
		return nil
	}
	return commit
}

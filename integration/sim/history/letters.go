package history

// Letter is what the headers of a dead letter say.
type Letter struct {
	Group      string
	Of         Partition
	Offset     int64
	Deliveries int
	Rejected   bool // Otherwise the record was out of deliveries.
}

// ExpectLetters says that a queue has a dead-letter topic with copies, and its share.delivery.count.limit. The logs of that topic
// must be Internal.
func (h *History) ExpectLetters(q *Queue, deliveryLimit int) {
	h.record(func() { q.deliveryLimit = deliveryLimit })
}

// checkLetters demands that no record of source has two dead letters, and that each letter has a cause and a true copy. It returns
// the offsets that have a letter.
func (c *checker) checkLetters(q *Queue, source Log, logs []Log) map[int64]bool {
	rejected, originals := map[int64]bool{}, map[int64]Record{}
	for _, d := range q.deliveries {
		if d.Partition == source.Partition && d.rejecting {
			rejected[d.Offset] = true
		}
	}
	for _, r := range commonRecords(source, q.committed) {
		originals[r.Offset] = r
	}

	hasLetter := map[int64]bool{}
	for _, log := range logs {
		for _, r := range commonRecords(log, false) {
			letter := r.Letter
			if letter.Group != q.name || letter.Of != source.Partition {
				continue
			}
			original, isKept := originals[letter.Offset]
			switch {
			case hasLetter[letter.Offset]:
				c.report(Duplicate, "%s has two dead letters for offset %d of %v", q.name, letter.Offset, letter.Of)
			case letter.Rejected && !rejected[letter.Offset], !letter.Rejected && letter.Deliveries < q.deliveryLimit:
				c.report(Phantom, "the dead letter %+v has no cause", letter)
			case !isKept && letter.Offset >= c.trimmed[letter.Of]:
				c.report(Phantom, "the dead letter %+v is of no record that the group may read", letter)
			case isKept && (r.ID != original.ID || r.Key != original.Key || r.Tombstone != original.Tombstone):
				c.report(Phantom, "the dead letter %+v is no copy of %+v", r, original)
			}
			hasLetter[letter.Offset] = true
		}
	}
	return hasLetter
}

package remotelog

import "container/list"

// minPassedCost is the least that a block counts for once it has been read, so that the cache's memory does not grow with the number
// of small objects.
const minPassedCost = 1 << 20

// passedBlocks lists the blocks that have lately been read to their end, from the oldest on, whether or not they are still cached.
// A listed block gives up its buffer to another. If it is downloaded again it has two readers, and so goes to the disk for a third.
// One that drops off the list leaves the cache.
type passedBlocks struct {
	order  list.List
	places map[string]*list.Element
	bytes  int64
}

type passedBlock struct {
	key string
	// footerKey is set for the last block of an object, whose footer leaves the cache with it.
	footerKey string
	cost      int64
}

func (p *passedBlocks) has(key string) bool { return p.places[key] != nil }

func (p *passedBlocks) add(b passedBlock) {
	if place := p.places[b.key]; place != nil {
		p.order.MoveToBack(place)
		return
	}
	p.places[b.key] = p.order.PushBack(b)
	p.bytes += b.cost
}

func (p *passedBlocks) takeOldest() passedBlock {
	oldest := p.order.Remove(p.order.Front()).(passedBlock)
	delete(p.places, oldest.key)
	p.bytes -= oldest.cost
	return oldest
}

// pass records that a reader has got the last batch of a block.
func (r *Reader) pass(at place) {
	passed := passedBlock{key: at.key(), cost: max(at.row.Bytes, minPassedCost)}
	if at.endsObject() {
		passed.footerKey = at.object
	}

	var evicted []*block
	r.mu.Lock()
	if it := r.items[passed.key]; it != nil {
		it.pace = pace{} // The next reader may be slower.
	}
	r.passed.add(passed)
	for r.passed.bytes > max(r.config().Remote.CacheBytes, MaxObjectBytes) && r.passed.order.Len() > 1 {
		oldest := r.passed.takeOldest()
		r.removeIfDoneLocked(oldest.footerKey)
		if b, isBlock := r.removeIfDoneLocked(oldest.key).(*block); isBlock {
			evicted = append(evicted, b)
		}
	}
	r.mu.Unlock()
	r.discard(evicted...)
}

package remotelog

import "time"

// Blocks are downloaded before a reader gets to them, which hides the store's latency. The window is how many. It grows with each
// block that the reader waits for or comes to just after it has arrived, and is halved by any other.
const (
	// aheadFromBytes is the least that a read must ask for, since a smaller one is usually a look at a single record.
	aheadFromBytes = 64 << 10
	// A reader whose window is above minWindow is fast, and its blocks go into buffers.
	minWindow    = 1
	maxWindow    = maxBufferBytes/maxBlockBytes - 1
	windowGrowth = 4
	justArrived  = 250 * time.Millisecond
	// maxRun is how many blocks share a request. More would leave too few requests in flight to hide the latency.
	maxRun = 4
	// nearBlocks is how much of a window goes to the disk if there are no buffers for it.
	nearBlocks = 3
)

// A store is quick for a reader if it has lately sent that one a large block within quickBlock of the request, which is 250 MiB/s
// with the latency. Two requests then carry all that one consumer takes. More would share the same bandwidth, so the block that is
// needed first would come later, and they cost the store memory and CPU.
const (
	quickBlock    = 16 * time.Millisecond
	quickFor      = time.Second
	quickRequests = 2
)

// pace is what a block's item knows of the reader that is coming to it. Readers have no state of their own.
type pace struct {
	// window is that of the block before, or 0 if no reader has come from there. Once reached is set, it is this block's.
	window  int
	reached bool
	// quickAt is when the last of the reader's blocks that came quickly arrived.
	quickAt time.Time
}

// windowAt returns the window of a reader that is in the block with that key.
func (r *Reader) windowAt(key string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	it := r.items[key]
	switch {
	case it == nil:
		return minWindow
	case it.pace.reached:
	case it.place == nil || time.Since(it.doneAt) < justArrived:
		it.pace.window *= windowGrowth
	default:
		it.pace.window /= 2
	}
	it.pace.window, it.pace.reached = min(max(it.pace.window, minWindow), maxWindow), true
	return it.pace.window
}

// upcoming is a block in a reader's window.
type upcoming struct {
	place
	key  string
	near bool // It is within nearBlocks of the reader.
}

// readAhead begins the downloads that a reader in this block will need, as far as workers are free.
func (r *Reader) readAhead(log Log, m *Manifest, current place, limit int64) {
	window := r.windowAt(current.key())
	// A fast reader's footers are asked for even earlier, or its window would wait at the end of each object.
	distance, horizon := 0, window+window/2
	blocks := make([]upcoming, 0, window)
	for at, err := range r.places(log, m, current.row.End, limit, anyTime, true) {
		if err != nil {
			distance += max(1, int(at.objectBytes/maxBlockBytes)) // Whoever needs the footer learns what has become of it.
		} else {
			distance++
			if distance <= window {
				blocks = append(blocks, upcoming{place: at, key: at.key(), near: distance <= nearBlocks})
			}
		}
		if distance >= horizon {
			break
		}
	}
	if len(blocks) == 0 {
		return
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	here := upcoming{place: current, key: current.key()}
	quickAt := r.quickAtLocked(here.key)
	r.fillWindowLocked(here, blocks, window, time.Since(quickAt) < quickFor)
	if next := r.items[blocks[0].key]; next != nil && !next.pace.reached {
		next.pace = pace{window: window, quickAt: quickAt}
	}
}

// quickAtLocked returns pace.quickAt for a reader that is in the block with that key.
func (r *Reader) quickAtLocked(key string) time.Time {
	it := r.items[key]
	if it == nil {
		return time.Time{}
	}
	if b, arrived := it.value.(*block); arrived && b.cameQuickly {
		return it.doneAt
	}
	return it.pace.quickAt
}

// endsLongRequestLocked reports whether the block is the last of a running request. That for a small object does not count, since
// it is mostly latency.
func (r *Reader) endsLongRequestLocked(at upcoming) bool {
	it := r.items[at.key]
	return it != nil && it.place == nil && it.then == nil && at.objectBytes > maxBlockBytes
}

// fillWindowLocked begins downloads for those of the blocks after current that have none, the nearest first.
func (r *Reader) fillWindowLocked(current upcoming, blocks []upcoming, window int, quick bool) {
	fullRun, requests := min((window+1)/2, maxRun), 0
	for previous := current; len(blocks) > 0; {
		if r.endsLongRequestLocked(previous) {
			requests++
		}
		if it := r.items[blocks[0].key]; it != nil {
			it.touch()
			previous, blocks = blocks[0], blocks[1:]
			continue
		}
		n := 1
		for n < min(fullRun, len(blocks)) && blocks[n].follows(blocks[n-1].place) && r.items[blocks[n].key] == nil {
			n++
		}
		// The window moves on by a block at a time, so a run at its far end is put off until it is whole.
		willGrow := n < fullRun && n == len(blocks) && !blocks[n-1].endsObject()
		if willGrow && !blocks[0].near || quick && requests >= quickRequests {
			return
		}
		if !r.hasFreeWorkerLocked() || !r.startRunLocked(blocks[:n], window > minWindow) {
			return
		}
		previous, blocks = blocks[n-1], blocks[n:]
	}
}

// startRunLocked begins one download, and reports whether that is of all the blocks. Only near blocks and those that have had a reader
// before go to the disk, so that many fast readers cannot push each other's blocks out of it.
func (r *Reader) startRunLocked(run []upcoming, fast bool) (whole bool) {
	d := &download{reader: r, object: run[0].object}
	var first *item
	link := &first
	whole = true
	for _, at := range run {
		it := &item{key: at.key, load: d.loader(at.row), done: make(chan struct{})}
		readBefore := r.passed.has(at.key)
		if fast && !readBefore && at.row.Bytes <= maxBlockBytes {
			it.buffer = r.takeBufferLocked()
		}
		if it.buffer == nil && !at.near && !readBefore {
			whole = false
			break
		}
		r.items[it.key], d.end = it, at.row.Position+at.row.Bytes
		*link, link = it, &it.then
	}
	if first != nil {
		r.startWorkerLocked(first)
	}
	return whole
}

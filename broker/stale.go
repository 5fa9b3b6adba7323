package broker

import (
	"context"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// confirmTimeout is short, because the store's flushes wait meanwhile.
const confirmTimeout = time.Second

// confirmSettings reports whether the logs' settings include every change that was committed before the call.
func (b *Broker) confirmSettings() bool {
	if b.replicas.Load() == nil || b.meta.ControllerID() < 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(b.ctx, confirmTimeout)
	defer cancel()
	return b.meta.CatchUp(ctx) == nil
}

// maxDeletedNames bounds each of the two generations of deletedNames.
const maxDeletedNames = 10_000

// deletedNames remembers the names of the topics that this broker saw deleted last.
type deletedNames struct {
	// mu guards both generations. When newer is full it becomes older, which forgets the oldest names at no cost.
	mu           sync.Mutex
	newer, older map[string]bool
}

func (d *deletedNames) update(old, img *image.Image) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for before, after := range img.ChangedTopics(old) {
		if after != nil {
			// The deletions come first, so there are no more.
			return
		}
		if d.newer == nil || len(d.newer) == maxDeletedNames {
			d.older = d.newer
			d.newer = map[string]bool{}
		}
		d.newer[before.Name] = true
	}
}

func (d *deletedNames) has(name string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.newer[name] || d.older[name]
}

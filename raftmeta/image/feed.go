package image

import (
	"context"
	"sync/atomic"
)

// Feed hands the newest image to any number of readers. A slow reader skips images; it never holds up Publish.
type Feed struct{ latest atomic.Pointer[publication] }

// publication pairs an image with the channel that is closed when it stops being the newest. Both are swapped in one step,
// so a reader cannot miss a change between taking the image and waiting.
type publication struct {
	image    *Image
	replaced chan struct{}
}

// NewFeed returns a feed that holds the empty image.
func NewFeed() *Feed {
	f := &Feed{}
	f.latest.Store(&publication{Empty(), make(chan struct{})})
	return f
}

// Publish makes m the current image and wakes all watchers.
func (f *Feed) Publish(m *Image) {
	previous := f.latest.Swap(&publication{m, make(chan struct{})})
	close(previous.replaced)
}

// Current returns the newest image, never nil.
func (f *Feed) Current() *Image { return f.latest.Load().image }

// Watch returns the newest image and a channel that the next Publish closes.
func (f *Feed) Watch() (*Image, <-chan struct{}) {
	latest := f.latest.Load()
	return latest.image, latest.replaced
}

// Wait returns the first image seen that satisfies ok. If ctx ends first it returns the last one seen and ctx's error.
func (f *Feed) Wait(ctx context.Context, ok func(*Image) bool) (*Image, error) {
	for {
		m, replaced := f.Watch()
		if ok(m) {
			return m, nil
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return m, ctx.Err()
		}
	}
}

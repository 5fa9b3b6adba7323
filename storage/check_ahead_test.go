package storage

import (
	"bytes"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// longFetchBytes takes a good third of a backlog, and more than one piece of a late check.
const longFetchBytes = 360_000

// sendLong sends a long slice, and returns it unreleased.
func (r *rig) sendLong(offset int64, mustCopy bool) *Slice {
	slice, err := r.ReadToSend(offset, backlogBatches, longFetchBytes, true, mustCopy)
	must(r.t, err)
	server, client := net.Pipe()
	defer server.Close()
	go func() { _, _ = io.Copy(io.Discard, client) }()
	must(r.t, slice.SendTo(server))
	return slice
}

// sendTwice returns the second slice of a reader that pauses before it.
func (r *rig) sendTwice(pause time.Duration, mustCopy bool) *Slice {
	first := r.sendLong(0, mustCopy)
	first.PrepareNext()
	first.Release()
	time.Sleep(pause)
	return r.sendLong(first.EndOffset(), mustCopy)
}

func TestOnlyAReaderThatPausesIsCheckedAhead(t *testing.T) {
	for name, c := range map[string]struct {
		pause           time.Duration
		mustCopy, ahead bool
	}{
		"a pause":            {pause: 5 * time.Millisecond, ahead: true},
		"no pause":           {pause: time.Millisecond},
		"a long pause":       {pause: 600 * time.Millisecond},
		"a pause, under TLS": {pause: 5 * time.Millisecond, mustCopy: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			r, _ := newBacklog(t)
			second := r.sendTwice(c.pause, c.mustCopy)
			reads := countOps(r.disk, vfs.OpRead)
			second.PrepareNext()
			second.Release()
			equal(t, name+": it has read ahead", reads.Load() > 0, c.ahead)

			isChecked := func() bool {
				third, err := r.ReadToSend(second.EndOffset(), backlogBatches, longFetchBytes, true, c.mustCopy)
				must(t, err)
				defer third.Release()
				return third.late == nil
			}
			equal(t, name+": the next slice is checked", isChecked(), c.ahead)
			time.Sleep(time.Second)
			equal(t, name+": it is still trusted a second later", isChecked(), false)
		})
	}
}

func TestDamageAheadIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, stored := newBacklog(t)
		second := r.sendTwice(5*time.Millisecond, false)
		start := second.to.Position
		intact := split(t, stored)[second.EndOffset()]
		r.flipBit(r.path(0, segment.LogSuffix), start+int64(len(intact))+batch.HeaderSize+100)
		second.PrepareNext()
		second.Release()

		third, err := r.ReadToSend(second.EndOffset(), backlogBatches, longFetchBytes, true, false)
		must(t, err)
		received, err := receive(t, third)
		equal(t, "the sending has found a fault", segment.AsFault(err) != nil, true)
		equal(t, "only intact bytes were sent", bytes.HasPrefix(intact, received), true)
	})
}

// Other batches may have taken the place of those after the slice, and its end need no longer be between two.
func TestNothingIsCheckedAheadAfterATruncation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := newBacklog(t)
		second := r.sendTwice(5*time.Millisecond, false)
		defer second.Release()
		must(t, r.Truncate(backlogBatches-1))
		reads := countOps(r.disk, vfs.OpRead)
		second.PrepareNext()
		equal(t, "reads", reads.Load(), 0)
	})
}

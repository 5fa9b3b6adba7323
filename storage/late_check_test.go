package storage

import (
	"bytes"
	"io"
	"math"
	"net"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const backlogBatches = 20

// newBacklog returns a log of several pieces whose batches have different sizes, and its bytes. They are too old to be trusted.
func newBacklog(t *testing.T) (*rig, []byte) {
	r := newRig(t, oneSegment)
	r.StartEpoch(1)
	for i := range backlogBatches {
		r.put(plain(record("k", strings.Repeat("v", 20_000+3001*i))))
	}
	stored, _, err := r.bytes(0, backlogBatches, math.MaxInt32, true)
	must(t, err)
	time.Sleep(time.Second)
	return r, stored
}

func (r *rig) readBacklog(mustCopy bool) *Slice {
	slice, err := r.ReadToSend(0, backlogBatches, math.MaxInt32, true, mustCopy)
	must(r.t, err)
	return slice
}

// receive returns all that arrives of a slice, and how its sending ended.
func receive(t *testing.T, slice *Slice) ([]byte, error) {
	defer slice.Release()
	server, client := net.Pipe()
	outcome := make(chan error, 1)
	go func() {
		defer server.Close()
		outcome <- slice.SendTo(server)
	}()
	received, err := io.ReadAll(client)
	must(t, err)
	return received, <-outcome
}

func TestABacklogIsCheckedAsItIsSent(t *testing.T) {
	for _, mustCopy := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r, stored := newBacklog(t)
			reads := countOps(r.disk, vfs.OpRead)
			slice := r.readBacklog(mustCopy)
			equal(t, "reads before the sending", reads.Load(), 0)
			received, err := receive(t, slice)
			must(t, err)
			equal(t, "the right bytes were sent", bytes.Equal(received, stored), true)
			equal(t, "bytes kept", r.store.keptBytes.Load(), 0)

			slice = r.readBacklog(mustCopy)
			equal(t, "what was just checked is checked again", slice.late != nil, false)
			slice.Release()

			time.Sleep(time.Second)
			slice = r.readBacklog(mustCopy)
			r.commitAll()
			must(t, r.AdvanceStart(backlogBatches))
			received, err = receive(t, slice)
			must(t, err)
			equal(t, "the slice has outlived its segment", bytes.Equal(received, stored), true)
		})
	}
}

func TestALateCheckSendsNoByteOfADamagedBatch(t *testing.T) {
	// These are places in a batch: its offset, two bytes of its length, its leader epoch, its magic byte, its CRC and a record.
	for _, place := range []int{7, 9, 11, 15, 16, 18, batch.HeaderSize + 100} {
		for _, damaged := range []int{1, 7, backlogBatches - 1} {
			for _, hasRoom := range []bool{true, false} {
				synctest.Test(t, func(t *testing.T) {
					r, stored := newBacklog(t)
					intact := 0
					for _, b := range split(t, stored)[:damaged] {
						intact += len(b)
					}
					r.flipBit(r.path(0, segment.LogSuffix), int64(intact+place))
					if !hasRoom {
						r.store.keptBytes.Store(maxKeptBytes)
					}

					received, err := receive(t, r.readBacklog(false))
					equal(t, "the sending has found a fault", segment.AsFault(err) != nil, true)
					equal(t, "only intact bytes were sent", bytes.HasPrefix(stored[:intact], received), true)

					received, err = receive(t, r.readBacklog(false))
					must(t, err)
					equal(t, "the next read has all before the damage", bytes.Equal(received, stored[:intact]), true)
					equal(t, "the damage's offset", r.Damage().Offset, int64(damaged))
				})
			}
		}
	}
}

func TestACopyMakesTheLateCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, stored := newBacklog(t)
		r.flipBit(r.path(0, segment.LogSuffix), r.Size()-3)
		slice := r.readBacklog(false)
		defer slice.Release()
		equal(t, "the copy has found a fault", segment.AsFault(slice.CopyTo(stored)) != nil, true)
	})
}

// A reply that broke off each time would keep its client from all the other partitions in it.
func TestAReadErrorBreaksOffOnlyOneReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := newBacklog(t)
		r.disk.SetHook(func(op vfs.Op) error {
			if op.Kind == vfs.OpRead {
				return syscall.EIO
			}
			return nil
		})
		_, err := receive(t, r.readBacklog(false))
		wantError(t, err, syscall.EIO)
		_, err = r.ReadToSend(0, backlogBatches, math.MaxInt32, true, false)
		equal(t, "the next read fails before its reply", err != nil, true)
	})
}

func TestATruncationIsNoFailureOfALateCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, stored := newBacklog(t)
		slice := r.readBacklog(false)
		defer slice.Release()
		must(t, r.Truncate(1))
		wantError(t, slice.CopyTo(stored), ErrTruncated)
		equal(t, "reads check first from now on", r.lateCheckFailed.Load(), false)
	})
}

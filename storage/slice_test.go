package storage

import (
	"io"
	"math"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// One fetch holds a slice of each of its partitions until the reply is sent.
func TestSlicesOfManyLogsKeepFewFilesOpen(t *testing.T) {
	r := newRig(t)
	var held []*Slice
	for partition := range int32(20) {
		r.Log = r.store.Log(ID{Topic: "many", Partition: partition}, r.topic)
		r.fill(2)
		slice, err := r.Read(0, 2, 1000, true)
		must(t, err)
		held = append(held, slice)
	}
	equal(t, "open files", r.disk.OpenFiles(), r.broker.LogOpenFilesMax)
	for _, slice := range held {
		copied, sent := make([]byte, slice.Len()), make([]byte, slice.Len())
		must(t, slice.CopyTo(copied))
		server, client := net.Pipe()
		outcome := make(chan error)
		go func() { outcome <- slice.SendTo(server) }()
		_, err := io.ReadFull(client, sent)
		must(t, err)
		must(t, <-outcome)
		equal(t, "batches", len(split(t, copied)), 2)
		alike(t, "what was sent", sent, copied)
	}
	must(t, r.AdvanceStart(2))
	wantError(t, held[19].CopyTo(make([]byte, held[19].Len())), ErrTruncated)
	for _, slice := range held {
		slice.Release()
	}
	r.stop()
}

func sendOverPipe(t *testing.T, slice *Slice) []byte {
	server, client := net.Pipe()
	outcome := make(chan error)
	go func() { outcome <- slice.SendTo(server) }()
	sent := make([]byte, slice.Len())
	_, err := io.ReadFull(client, sent)
	must(t, err)
	must(t, <-outcome)
	return sent
}

func TestABacklogIsReadOnceWhileThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, oneSegment)
		r.put(plain(record("k", "v")), plain(record("k", strings.Repeat("value", 150_000))))
		want, _, err := r.bytes(0, 2, math.MaxInt32, true)
		must(t, err)
		reads := countOps(r.disk, vfs.OpRead)

		const room = maxKeptBytes >> 20
		var held []*Slice
		for i := range room + 2 {
			time.Sleep(time.Second)
			reads.Store(0)
			slice, err := r.ReadToCopy(0, 2, math.MaxInt32, true)
			must(t, err)
			held = append(held, slice)
			copied := make([]byte, slice.Len())
			must(t, slice.CopyTo(copied))
			equal(t, "the copy is right", string(copied) == string(want), true)
			equal(t, "the right bytes were sent", string(sendOverPipe(t, slice)) == string(want), true)
			equal(t, "one read did", reads.Load() == 1, i < room)
		}

		equal(t, "bytes kept", r.store.keptBytes.Load(), maxKeptBytes)
		must(t, r.Truncate(1))
		wantError(t, held[0].CopyTo(want), ErrTruncated)
		for _, slice := range held {
			slice.Release()
		}
		equal(t, "bytes kept after the release", r.store.keptBytes.Load(), 0)
	})
}

func TestKeptBatchesAreChecked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, oneSegment)
		r.fill(3)
		r.flipBit(r.path(0, segment.LogSuffix), r.Size()-3)
		time.Sleep(time.Second)
		slice, err := r.ReadToCopy(0, 3, math.MaxInt32, true)
		must(t, err)
		equal(t, "batches before the damage", len(split(t, sendOverPipe(t, slice))), 2)
		slice.Release()
		equal(t, "bytes kept", r.store.keptBytes.Load(), 0)
	})
}

func TestReadersAtTheEndShareOneRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, oneSegment)
		r.fill(1)
		reads := countOps(r.disk, vfs.OpRead)
		for _, value := range []string{"first", "again"} { // The second takes the very place of the first.
			r.put(plain(record("k", value)))
			reads.Store(0)
			for range 10 {
				data, slice, err := r.bytes(1, 2, 1000, true)
				must(t, err)
				slice.Release()
				equal(t, "the batch has "+value, strings.Contains(string(data), value), true)
			}
			equal(t, "reads", reads.Load(), 1)
			must(t, r.Truncate(1))
		}
	})
}

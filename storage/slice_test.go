package storage

import (
	"io"
	"net"
	"testing"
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

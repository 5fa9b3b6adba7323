package storage

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"testing"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// onDisk opens a store with the default settings on the real disk.
func onDisk(b *testing.B, dir string, start func(Options) (*Store, error)) *rig {
	r := newRig(b)
	r.broker.LogOpenFilesMax, r.topic = 4096, r.broker.Topic(nil)
	o := r.options()
	o.FS, o.Dir = vfs.OS(), dir
	s, err := start(o)
	must(b, err)
	r.Log = s.Log(testID(), r.topic)
	return r
}

func sized(bytes int) *Append { return plain(batch.Record{Value: make([]byte, bytes)}) }

func BenchmarkAppend(b *testing.B) {
	for _, size := range []int{100, 16000, 512000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			r, a := onDisk(b, b.TempDir(), Open), sized(size)
			defer r.store.Close(-1)
			b.SetBytes(int64(len(a.Batch)))
			b.ReportAllocs()
			for b.Loop() {
				r.Append(0, a)
				if a.Err != nil {
					b.Fatal(a.Err)
				}
			}
		})
	}
}

func BenchmarkLocate(b *testing.B) {
	const batches = 50000
	r, a := onDisk(b, b.TempDir(), Open), sized(1000)
	defer r.store.Close(-1)
	for range batches {
		r.put(a)
	}
	must(b, r.store.Flush())
	for name, next := range map[string]func(end int64) int64{
		"tail":       func(int64) int64 { return batches - 1 },
		"sequential": func(end int64) int64 { return end % batches },
		"random":     func(int64) int64 { return rand.Int64N(batches) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for end := int64(0); b.Loop(); {
				slice, err := r.Read(next(end), math.MaxInt64, 1<<20, true)
				if err != nil {
					b.Fatal(err)
				}
				end = slice.EndOffset()
				slice.Release()
			}
		})
	}
}

func (r *rig) writePartitions(n int32) {
	for i := range n {
		r.Log = r.store.Log(ID{Topic: "many", Partition: i}, r.topic)
		r.put(sequenced(1, 0, 0, record("k", "v")))
	}
}

func BenchmarkCreate4000Partitions(b *testing.B) {
	for b.Loop() {
		r := onDisk(b, b.TempDir(), Open)
		r.writePartitions(4000)
		b.StopTimer()
		must(b, r.store.Close(1))
		b.StartTimer()
	}
}

func BenchmarkRestart(b *testing.B) {
	for _, partitions := range []int32{4000, 50000} {
		b.Run(fmt.Sprint(partitions), func(b *testing.B) {
			r := onDisk(b, b.TempDir(), Open)
			r.writePartitions(partitions)
			for b.Loop() {
				must(b, r.store.Close(1))
				r = onDisk(b, r.store.dir, Open)
			}
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.HeapAlloc)/(1<<20), "heap-MiB")
			must(b, r.store.Close(1))
		})
	}
}

// BenchmarkRecover2GiB opens a store that was killed right after 2 GiB were written.
func BenchmarkRecover2GiB(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		r, a := onDisk(b, b.TempDir(), Open), sized(16000)
		for r.Size() < 2<<30 {
			r.put(a)
		}
		_ = r.store.fail(ErrClosed) // stops the store without a sync
		_ = r.store.Close(-1)
		must(b, os.Remove(r.store.path(failureFile)))
		b.StartTimer()
		r = onDisk(b, r.store.dir, Open)
		b.StopTimer()
		must(b, r.store.Close(-1))
		must(b, os.RemoveAll(r.store.dir))
		b.StartTimer()
	}
}

package remotelog

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/objectstore/fakestore"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/frame"
)

const (
	blocksPerObject = 16
	batchesPerBlock = 2
	storeLatency    = 30 * time.Millisecond
)

func batchAt(offset int64) batch.Batch {
	b := batch.Build(batch.NoProducer(), []batch.Record{{Value: valueAt(offset)}})
	b.SetBaseOffset(offset)
	return b
}

// storeBlocks commits objects that have as many blocks as full ones, but tiny. It returns the offset after them.
func (r *rig) storeBlocks(objects int) (end int64) { return r.storeBlocksOf(objects, batchAt) }

func (r *rig) storeBlocksOf(objects int, batchAt func(offset int64) batch.Batch) (end int64) {
	w := r.reader.Rewrite(r.log, 0, 0, 0)
	for range objects {
		entry := Entry{Name: w.newName(), Base: end}
		var data []byte
		var f footer
		for range blocksPerObject {
			position := len(data)
			for range batchesPerBlock {
				data, end = append(data, batchAt(end)...), end+1
			}
			own := data[position:]
			row := blockRow{End: end, Position: int64(position), Bytes: int64(len(own)), Checksum: frame.Checksum(0, own)}
			f.blocks = append(f.blocks, row)
		}
		encoded := encode(f.fields)
		entry.End, entry.Bytes, entry.FooterBytes = end, int64(len(data)), int64(len(encoded))
		r.store.Set(r.log.Dir.key(entry.Name, logSuffix), append(data, encoded...))
		w.manifest.Objects = append(w.manifest.Objects, entry)
	}
	w.next.End = end
	next, err := w.Finish(r.Context(), 0)
	r.must(err)
	r.log.Pointer = &next
	r.store.SetRule(func(objectstore.Operation, string) fakestore.Fault { return fakestore.Fault{Delay: storeLatency} })
	return end
}

// fetch reads as a consumer does.
func (r *rig) fetch(offset int64) (slice *Slice, err error) {
	err = Await(r.Context(), func() (err error) {
		slice, _, err = r.reader.Read(r.log, offset, r.log.Pointer.End, 1<<20, true)
		return err
	})
	return slice, err
}

// consume checks every byte from offset up to end, and takes so long over each block.
func (r *rig) consume(offset, end int64, pause time.Duration) {
	for offset < end {
		slice, err := r.fetch(offset)
		if err != nil {
			r.Errorf("offset %d gives %v", offset, err)
			return
		}
		r.wantBytes(slice, offset)
		offset = slice.EndOffset()
		slice.Release()
		time.Sleep(pause)
	}
}

func (r *rig) wantBytes(slice *Slice, offset int64) {
	var want []byte
	for next := offset; next < slice.EndOffset(); next++ {
		want = append(want, batchAt(next)...)
	}
	got := make([]byte, slice.Len())
	if err := slice.CopyTo(got); err != nil || !bytes.Equal(got, want) {
		r.Errorf("offset %d gives %q and %v", offset, got, err)
	}
}

func (r *rig) gets() int { return r.store.Requests(objectstore.Get) }

func (r *rig) cachedFiles() int { return int(r.reader.CachedBytes() / minBlockCost) }

func TestFastReaderSparesTheDiskAndRequests(t *testing.T) {
	withRig(t, func(r *rig) {
		const objects = 8
		r.consume(0, r.storeBlocks(objects), 4*time.Millisecond)
		if files, gets := r.cachedFiles(), r.gets(); files != 1+minWindow || gets > objects*(2+blocksPerObject/maxRun) {
			t.Errorf("it took %d files and %d requests", files, gets)
		}
		if n := r.reader.buffers.Load(); n*maxBlockBytes != maxBufferBytes {
			t.Errorf("there are %d buffers", n)
		}
		time.Sleep(bufferPatience)
		r.reader.Trim()
		if n := r.reader.buffers.Load(); n != 0 {
			t.Errorf("an idle cache has %d buffers", n)
		}
	})
}

func TestFastReaderWaitsOnlyAtItsStart(t *testing.T) {
	withRig(t, func(r *rig) {
		const objects, pause = 8, 5 * time.Millisecond
		end, start := r.storeBlocks(objects), time.Now()
		r.consume(0, end, pause)
		if waited := time.Since(start) - objects*blocksPerObject*pause; waited > 5*storeLatency {
			t.Errorf("the reader has waited for %s", waited)
		}
	})
}

func TestOnlyASlowStoreGetsManyRequestsAtOnce(t *testing.T) {
	value := make([]byte, maxBlockBytes/batchesPerBlock-1000)
	large := batch.Build(batch.NoProducer(), []batch.Record{{Value: value}})
	for latency, want := range map[time.Duration]int{quickBlock / 2: quickRequests, storeLatency: maxWindow / maxRun} {
		withRig(t, func(r *rig) {
			end := r.storeBlocksOf(2, func(offset int64) batch.Batch {
				large.SetBaseOffset(offset)
				return large
			})
			r.store.SetRule(func(objectstore.Operation, string) fakestore.Fault { return fakestore.Fault{Delay: latency} })

			most := 0
			for offset := int64(0); offset < end; offset++ {
				slice, err := r.fetch(offset)
				r.must(err)
				slice.Release()
				synctest.Wait()
				most = max(most, r.blockRequests())
			}
			if most != want {
				t.Errorf("a store that takes %s has had %d requests at once, and not %d", latency, most, want)
			}
		})
	}
}

// blockRequests counts the running requests for blocks.
func (r *rig) blockRequests() (n int) {
	r.reader.mu.Lock()
	defer r.reader.mu.Unlock()
	for key, it := range r.reader.items {
		if strings.Contains(key, "@") && it.place == nil && it.then == nil {
			n++
		}
	}
	return n
}

func TestSlowReaderTakesNoBuffer(t *testing.T) {
	withRig(t, func(r *rig) {
		r.storeBlocks(1)
		const blocks = 5
		r.consume(0, blocks*batchesPerBlock, time.Second)
		if buffers, files := r.reader.buffers.Load(), r.cachedFiles(); buffers != 0 || files != blocks+minWindow {
			t.Errorf("it took %d buffers and %d files", buffers, files)
		}
	})
}

func TestBlocksThatAreReadAgainGoToTheDisk(t *testing.T) {
	withRig(t, func(r *rig) {
		end := r.storeBlocks(4)
		for range 2 {
			r.consume(0, end, time.Millisecond)
		}
		before := r.gets()
		r.consume(0, end, time.Millisecond)
		if gets := r.gets() - before; gets != 0 {
			t.Errorf("a third reader took %d requests", gets)
		}
	})
}

// A client that does not read its reply holds its slice for as long as it likes.
func TestSliceKeepsItsBuffer(t *testing.T) {
	withRig(t, func(r *rig) {
		const offset = 4 * batchesPerBlock
		end := r.storeBlocks(4)
		r.consume(0, offset, 0)
		held, err := r.fetch(offset)
		r.must(err)
		if held.block.buffer == nil {
			t.Fatal("the block is in a file")
		}
		r.consume(offset, end, time.Millisecond)
		r.wantBytes(held, offset)
		r.reader.Close()

		client, server := net.Pipe()
		go func() {
			defer server.Close()
			if err := held.SendTo(server); err != nil {
				t.Error(err)
			}
		}()
		if got, err := io.ReadAll(client); err != nil || !bytes.Equal(got, slices.Concat(batchAt(offset), batchAt(offset+1))) {
			t.Errorf("the client gets %q and %v", got, err)
		}
		held.Release()
		if n := r.reader.buffers.Load(); n != 0 {
			t.Errorf("%d buffers are left", n)
		}
	})
}

func TestStoppedReaderGivesUpItsBuffers(t *testing.T) {
	withRig(t, func(r *rig) {
		end := r.storeBlocks(8)
		r.consume(0, blocksPerObject*batchesPerBlock, time.Millisecond)
		time.Sleep(unreadPatience + time.Second)
		r.reader.Trim()
		before := r.cachedFiles()
		r.consume(end/2, end, time.Millisecond)
		if files := r.cachedFiles() - before; files != 1+minWindow {
			t.Errorf("the next reader took %d files", files)
		}
	})
}

func TestPausedReaderLosesNoBlock(t *testing.T) {
	withRig(t, func(r *rig) {
		const objects, burst = 4, 4 * batchesPerBlock
		end := r.storeBlocks(objects)
		monitor := objectstore.NewMonitor(r.store)
		r.reader.Bucket.Store = monitor // Only blocks are read through it.
		for offset := int64(0); offset < end; offset += burst {
			r.consume(offset, offset+burst, time.Millisecond)
			time.Sleep(bufferPatience + time.Second)
			r.reader.Trim()
			if n := r.reader.buffers.Load(); n != 0 {
				t.Errorf("a reader that has paused at %d keeps %d buffers", offset, n)
			}
		}
		var stored int64
		for offset := range end {
			stored += int64(len(batchAt(offset)))
		}
		if downloaded := monitor.Counts[objectstore.Get].Bytes.Load(); downloaded != stored {
			t.Errorf("%d bytes were downloaded for %d", downloaded, stored)
		}
	})
}

func TestLoweredLimitTakesBuffersFromAFastReader(t *testing.T) {
	withRig(t, func(r *rig) {
		end := r.storeBlocks(8)
		r.consume(0, end/4, time.Millisecond)
		time.Sleep(time.Second) // No download is left that could be reading the settings.
		r.reader.mu.Lock()
		r.settings.Remote.CacheBytes = 2 * maxBlockBytes
		r.reader.mu.Unlock()
		r.consume(end/4, end/2, time.Millisecond)
		time.Sleep(bufferPatience - time.Second)
		r.consume(end/2, end, time.Millisecond)
		time.Sleep(time.Second)
		r.reader.Trim()
		if n := r.reader.buffers.Load(); n > 2 {
			t.Errorf("there are %d buffers", n)
		}
	})
}

func TestBrokenResponseLosesNoBufferAndIsNoDamage(t *testing.T) {
	withRig(t, func(r *rig) {
		end := r.storeBlocks(2)
		r.consume(0, batchesPerBlock, 0)
		r.store.SetRule(func(objectstore.Operation, string) fakestore.Fault {
			return fakestore.Fault{Delay: storeLatency, LoseReply: true}
		})
		r.consume(batchesPerBlock, 2*batchesPerBlock, 0)
		if _, err := r.fetch(3 * batchesPerBlock); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("the second block of a request gives %v", err)
		}
		time.Sleep(failureMemory + time.Second)
		r.store.SetRule(nil)
		r.consume(2*batchesPerBlock, end, time.Millisecond)
		r.reader.Close()
		if n, loss := r.reader.buffers.Load(), r.reader.Loss(time.Hour); n != 0 || loss != nil {
			t.Errorf("%d buffers are left, and the loss is %v", n, loss)
		}
	})
}

func TestDamagedBlockSparesTheOthersOfItsRequest(t *testing.T) {
	withRig(t, func(r *rig) {
		const damaged = 8 * batchesPerBlock
		end := r.storeBlocks(1)
		key := r.keys(logSuffix)[0]
		data := slices.Clone(r.store.Objects()[key])
		data[bytes.Index(data, valueAt(damaged))] ^= 1
		r.store.Set(key, data)

		r.consume(0, damaged, 0)
		if _, err := r.fetch(damaged); !IsLost(err) {
			t.Errorf("the damaged block gives %v", err)
		}
		r.consume(damaged+batchesPerBlock, end, 0)
		r.reader.Close()
		if n := r.reader.buffers.Load(); n != 0 {
			t.Errorf("%d buffers are left", n)
		}
	})
}

func TestManyReadersStayWithinTheBuffers(t *testing.T) {
	for _, cacheBytes := range []int64{1, 2 * maxBlockBytes, 1 << 30} {
		withRig(t, func(r *rig) {
			r.settings.Remote.CacheBytes = cacheBytes
			end := r.storeBlocks(6)
			var readers sync.WaitGroup
			for i := range int64(12) {
				readers.Go(func() {
					for offset := i * 7; offset < end; offset += batchesPerBlock {
						r.consume(offset, offset+1, time.Duration(i*i*i)*time.Millisecond)
						if n := r.reader.buffers.Load(); n*maxBlockBytes > min(maxBufferBytes, cacheBytes) {
							t.Errorf("a cache of %d bytes has %d buffers", cacheBytes, n)
						}
					}
				})
			}
			readers.Wait()
		})
	}
}

func TestCacheForgetsSmallObjectsThatHaveBeenRead(t *testing.T) {
	withRig(t, func(r *rig) {
		const kept = MaxObjectBytes / minPassedCost
		r.settings.Remote.CacheBytes = MaxObjectBytes
		r.upload(3*kept, 0)
		for offset := range r.log.Pointer.End {
			r.wantRecords(offset)
		}
		synctest.Wait()
		// Each object has a footer and a block, and there is one manifest.
		if items, files := len(r.reader.items), r.cachedFiles(); items != 2*kept+1 || files != kept {
			t.Errorf("the cache has %d items and %d files", items, files)
		}
	})
}

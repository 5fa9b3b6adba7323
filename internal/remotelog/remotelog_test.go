package remotelog

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/codec"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/objectstore/fakestore"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/frame"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const testCacheDir = "/data/" + CacheDir

// rig is one partition with its leader's log, and a cache.
type rig struct {
	*testing.T
	store    *fakestore.Store
	fs       *vfs.Mem
	settings *config.Broker
	local    *storage.Log
	reader   *Reader
	log      Log
}

func withRig(t *testing.T, f func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		settings := *config.Defaults()
		r := &rig{T: t, store: new(fakestore.Store), fs: vfs.NewMem(), settings: &settings}
		store, err := storage.Open(storage.Options{FS: r.fs, Dir: "/data", Config: config.Defaults})
		r.must(err)
		defer func() { r.must(store.Close(-1)) }()
		r.local = store.Log(storage.ID{Topic: "t"}, config.Defaults().Topic(nil))
		r.openReader()
		defer func() { r.reader.Close() }()
		r.log = Log{Dir: r.reader.Bucket.Dir([16]byte{1}, 0), Pointer: &image.RemotePointer{Mode: image.RemoteTiered}}
		f(r)
	})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// openReader replaces the reader as a crash would, without a cleanup.
func (r *rig) openReader() {
	var err error
	r.reader, err = NewReader(NewBucket(r.store, "", "cluster"), r.fs, testCacheDir, func() *config.Broker { return r.settings })
	r.must(err)
}

func valueAt(offset int64) []byte { return fmt.Appendf(nil, "record %d", offset) }

// upload commits a pointer with so many more objects, of one record each.
func (r *rig) upload(objects int, start int64) {
	r.Helper()
	w, err := r.reader.Edit(r.Context(), r.log, 0, -1, time.Now().UnixMilli())
	r.must(err)
	for range objects {
		record := batch.Record{Timestamp: time.Now().UnixMilli(), Value: valueAt(w.End())}
		a := &storage.Append{Batch: batch.Build(batch.NoProducer(), []batch.Record{record})}
		r.local.Append(0, a)
		r.must(a.Err)
		r.local.SetHighWatermark(w.End() + 1)
		_, err = w.Upload(r.Context(), r.local, w.End()+1)
		r.must(err)
	}
	next, err := w.Finish(r.Context(), start)
	r.must(err)
	r.log.Pointer = &next
}

func (r *rig) read(offset int64) (slice *Slice, err error) {
	err = Await(r.Context(), func() (err error) {
		slice, _, err = r.reader.Read(r.log, offset, r.log.Pointer.End, 1, true)
		return err
	})
	return slice, err
}

func (r *rig) checkAndRelease(slice *Slice, offset int64) {
	r.Helper()
	defer slice.Release()
	got := make(batch.Batch, slice.Len())
	r.must(slice.CopyTo(got))
	r.must(got.CheckCRC())
	if got.BaseOffset() != offset || !bytes.Contains(got, valueAt(offset)) {
		r.Errorf("offset %d gives the batch at %d: %q", offset, got.BaseOffset(), got)
	}
}

func (r *rig) wantRecords(offsets ...int64) {
	r.Helper()
	for _, offset := range offsets {
		slice, err := r.read(offset)
		r.must(err)
		r.checkAndRelease(slice, offset)
	}
}

func (r *rig) keys(suffix string) (keys []string) {
	for key := range r.store.Objects() {
		if strings.HasSuffix(key, suffix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (r *rig) wantFiles(logs, pages, manifests int) {
	r.Helper()
	got := [3]int{len(r.keys(logSuffix)), len(r.keys(pageSuffix)), len(r.keys(manifestSuffix))}
	if want := [3]int{logs, pages, manifests}; got != want {
		r.Errorf("the bucket has %v objects, pages and manifests, want %v", got, want)
	}
}

func TestStartSurvivesPaging(t *testing.T) {
	withRig(t, func(r *rig) {
		const half = PageEntries + 50
		r.upload(half, 7)
		r.upload(half, 0)
		if p := r.log.Pointer; p.Start != 7 || p.End != 2*half || p.Summary.From != 7 {
			t.Fatalf("the pointer is %+v", p)
		}
		r.must(r.log.Dir.Sweep(r.Context(), &image.Bucket{}, r.log.Pointer, 0))
		r.wantFiles(2*half-7, 2, 1)
		r.openReader()
		r.wantRecords(7, PageEntries+6, PageEntries+7, 2*half-1)

		// A start in the middle of a page frees the objects below it, and the summary counts none of them.
		const start = PageEntries + 500
		r.upload(0, start)
		r.must(r.log.Dir.Sweep(r.Context(), &image.Bucket{}, r.log.Pointer, 0))
		r.wantFiles(2*half-start, 1, 1)
		r.openReader()
		r.wantRecords(start, 2*half-1)
		if s := r.log.Pointer.Summary; s.Bytes != (2*half-start)*s.FirstBytes {
			t.Errorf("the summary is %+v", s)
		}
	})
}

func TestSweepSparesWhatALaterPointerNeeds(t *testing.T) {
	withRig(t, func(r *rig) {
		r.upload(2, 0)
		oldest := r.log.Pointer
		r.upload(2, 3)
		r.store.Set(r.log.Dir.Path()+"notes.txt", []byte("not the broker's"))
		r.must(r.log.Dir.Sweep(r.Context(), &image.Bucket{}, oldest, 0))
		r.wantFiles(4, 0, 2)

		// Without the manifest, nothing is known to be garbage.
		r.store.Set(r.log.manifestKey(), nil)
		if err := r.log.Dir.Sweep(r.Context(), &image.Bucket{}, r.log.Pointer, 0); !IsLost(err) {
			t.Errorf("the sweep gives %v", err)
		}
		r.wantFiles(4, 0, 1)
		_, purgeErr := r.log.Dir.Purge(r.Context(), &image.Bucket{})
		r.must(purgeErr)
		if keys := r.keys(""); len(keys) != 1 || path.Base(keys[0]) != "notes.txt" {
			t.Errorf("the purge leaves %v", keys)
		}
	})
}

func TestSmallObjectsMerge(t *testing.T) {
	withRig(t, func(r *rig) {
		r.upload(mergeCount+1, 0)
		w, err := r.reader.Edit(r.Context(), r.log, 0, -1, 0)
		r.must(err)
		r.must(w.MaybeMerge(r.Context(), 0))
		next, err := w.Finish(r.Context(), 0)
		r.must(err)
		r.log.Pointer = &next
		r.must(r.log.Dir.Sweep(r.Context(), &image.Bucket{}, &next, 0))
		r.wantFiles(2, 0, 1)
		r.wantRecords(0, 1, mergeCount, mergeCount/2)
	})
}

func TestObjectsDoNotMergeAcrossALostMarker(t *testing.T) {
	for markerIsLost, wantObjects := range map[bool]int{false: 1, true: mergeCount} {
		withRig(t, func(r *rig) {
			aborted := batch.Build(batch.Header{ProducerID: 7, Transactional: true}, []batch.Record{{Timestamp: time.Now().UnixMilli()}})
			marker := batch.BuildMarker(7, 0, 0, false, time.Now().UnixMilli())
			aborted.SetLeaderEpoch(0)
			marker.SetLeaderEpoch(0)
			marker.SetBaseOffset(1)
			r.must(r.local.AppendReplica(slices.Concat(aborted, marker), 0))
			r.local.SetHighWatermark(2)
			w := r.reader.Rewrite(r.log, 0, 0, 0)
			_, err := w.Upload(r.Context(), r.local, 1)
			r.must(err)
			if markerIsLost {
				r.must(r.local.RestartAfter(1, 0, nil))
			} else {
				_, err = w.Upload(r.Context(), r.local, 2)
				r.must(err)
			}
			first, err := w.Finish(r.Context(), 0)
			r.must(err)
			r.log.Pointer = &first
			r.upload(mergeCount-int(first.End), 0)

			w, err = r.reader.Edit(r.Context(), r.log, 0, -1, 0)
			r.must(err)
			r.must(w.MaybeMerge(r.Context(), 0))
			if got := len(w.manifest.Objects); got != wantObjects {
				t.Errorf("marker lost: %t; there are %d objects, want %d", markerIsLost, got, wantObjects)
			}
		})
	}
}

// A share group looks at an idle partition again only when it is woken.
func TestReaderThatFindsTheQueueFullIsWoken(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.Remote.ReaderThreads, r.settings.Remote.ReaderMaxPendingTasks = 1, 1
		r.store.SetRule(func(objectstore.Operation, string) fakestore.Fault { return fakestore.Fault{Delay: time.Second} })
		var woken [6]atomic.Bool
		for i := range woken {
			log := Log{
				Dir: r.reader.Bucket.Dir([16]byte{1}, int32(i)), Pointer: &image.RemotePointer{Mode: image.RemoteTiered, End: 1},
				Wake: func() { woken[i].Store(true) },
			}
			if _, _, err := r.reader.Read(log, 0, 1, 1, true); !IsPending(err) {
				t.Fatalf("partition %d gives %v", i, err)
			}
		}
		time.Sleep(time.Minute)
		for i := range woken {
			if !woken[i].Load() {
				t.Errorf("partition %d was never woken", i)
			}
		}
	})
}

func TestDamagedLocalBatchIsNotUploaded(t *testing.T) {
	withRig(t, func(r *rig) {
		a := &storage.Append{Batch: batch.Build(batch.NoProducer(), []batch.Record{{Value: valueAt(0)}})}
		r.local.Append(0, a)
		r.must(a.Err)
		r.local.SetHighWatermark(1)
		r.must(r.local.Sync(1))
		r.damageRecord("/data", valueAt(0))
		_, err := r.reader.Rewrite(r.log, 0, 0, 0).Upload(r.Context(), r.local, 1)
		if err == nil {
			t.Error("the upload has succeeded")
		}
		r.wantFiles(0, 0, 0)
	})
}

// damageRecord flips a bit of value wherever a file below name holds it.
func (r *rig) damageRecord(name string, value []byte) {
	entries, _ := r.fs.ReadDir(name) // A file has none.
	for _, entry := range entries {
		r.damageRecord(path.Join(name, entry.Name), value)
	}
	data, _ := vfs.ReadFile(r.fs, name) // A directory has none.
	if at := bytes.Index(data, value); at >= 0 {
		file, err := r.fs.Open(name)
		r.must(err)
		_, err = file.WriteAt([]byte{data[at] ^ 1}, int64(at))
		r.must(errors.Join(err, file.Close()))
	}
}

func TestEvictionSparesARead(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.Remote.CacheBytes = 1
		r.upload(3, 0)
		first, err := r.read(0)
		r.must(err)
		r.wantRecords(1, 2)
		files, err := r.fs.ReadDir(testCacheDir)
		r.must(err)
		if len(files) != 1 {
			t.Errorf("the cache has the files %v", files)
		}
		r.checkAndRelease(first, 0)
		r.wantRecords(0)
	})
}

func TestDamagedCacheIsDownloadedAgain(t *testing.T) {
	withRig(t, func(r *rig) {
		damage := func() {
			files, err := r.fs.ReadDir(testCacheDir)
			r.must(err)
			for _, file := range files {
				name := path.Join(testCacheDir, file.Name)
				data, err := vfs.ReadFile(r.fs, name)
				r.must(err)
				data[len(data)-2] ^= 1
				r.must(vfs.WriteFile(r.fs, name, data))
			}
		}
		r.upload(2, 0)
		r.wantRecords(0, 1)
		damage()
		r.wantRecords(0, 1)
		damage()
		r.openReader()
		r.wantRecords(1, 0)
		r.must(r.fs.RemoveAll(testCacheDir))
		r.wantRecords(0, 1)
	})
}

func TestReadersShareADownload(t *testing.T) {
	withRig(t, func(r *rig) {
		r.upload(1, 0)
		r.store.SetRule(func(objectstore.Operation, string) fakestore.Fault { return fakestore.Fault{Delay: time.Second} })
		for range 20 {
			go r.wantRecords(0)
		}
		time.Sleep(time.Minute)
		if gets := r.store.Requests(objectstore.Get); gets != 2 {
			t.Errorf("a footer and a block took %d requests", gets)
		}
	})
}

func TestDamageIsToldFromAFailingStore(t *testing.T) {
	withRig(t, func(r *rig) {
		r.upload(1, 0)
		key := r.keys(logSuffix)[0]
		whole := r.store.Objects()[key]
		flipped := func(i int) []byte {
			data := slices.Clone(whole)
			data[i] ^= 1
			return data
		}
		damaged := map[string][]byte{"missing": nil, "cut": whole[:20], "batch": flipped(3), "footer": flipped(len(whole) - 1)}
		for what, data := range damaged {
			r.store.Set(key, data)
			r.openReader()
			if _, err := r.read(0); !IsLost(err) || r.reader.Loss(time.Minute) == nil {
				t.Errorf("%s: the read gives %v", what, err)
			}
		}

		r.store.Set(key, whole)
		r.openReader()
		for _, fault := range []fakestore.Fault{{Fail: true}, {LoseReply: true}} {
			r.store.SetRule(func(objectstore.Operation, string) fakestore.Fault { return fault })
			if _, err := r.read(0); err == nil || IsLost(err) {
				t.Errorf("%+v: the read gives %v", fault, err)
			}
			time.Sleep(failureMemory)
		}
		r.store.SetRule(nil)
		r.wantRecords(0)
	})
}

func FuzzDecode(f *testing.F) {
	entries := []Entry{{Base: 1, End: 2, Bytes: 3}}
	aborts := []Abort{{1, 2, 3}}
	manifest := &Manifest{Pages: entries, Objects: entries, Open: OpenTransactions{{1, 2, 3}}, Aborted: aborts}
	snapshot := &storedSnapshot{whole: []wholePartition{{ms: 1}}, image: []byte("image")}
	for _, fields := range []func(*codec.Codec){manifest.fields, (&footer{[]blockRow{{Bytes: 1}}, aborts}).fields, snapshot.fields} {
		payload, _, _ := frame.Decode(encode(fields))
		f.Add(payload)
	}
	f.Add([]byte(fileName(image.ObjectName{Sequence: 1, Epoch: 2, Random: 3}, logSuffix)))

	f.Fuzz(func(t *testing.T, payload []byte) {
		parseFileName(string(payload))
		data := frame.Encode(payload)
		kinds := []func(*codec.Codec){new(Manifest).fields, new(page).fields, new(footer).fields, new(storedSnapshot).fields}
		for _, fields := range kinds {
			err := decode(data, fields)
			if err == nil {
				err = decode(encode(fields), fields)
			}
			if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrUnknownFormat) {
				t.Errorf("an error of no known kind: %v", err)
			}
		}
		_, _ = checkObject(Entry{Bytes: 8, FooterBytes: int64(len(data))}, append(make([]byte, 8), data...))
	})
}

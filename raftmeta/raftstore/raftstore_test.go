package raftstore

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"
	"go.etcd.io/bbolt"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// contentOf returns all that Raft can learn from the stores.
func contentOf(t *testing.T, s Stores) (content []any) {
	t.Helper()
	first, firstErr := s.FirstIndex()
	last, lastErr := s.LastIndex()
	must(t, errors.Join(firstErr, lastErr))
	for index := first; index <= last && last > 0; index++ {
		var entry raft.Log
		must(t, s.GetLog(index, &entry))
		content = append(content, entry.Index, entry.Term, entry.Type, string(entry.Data))
	}
	for _, key := range []string{keyTerm, keyVote, KeyIdentity} {
		value, err := ignoreNotFound(s.Get([]byte(key)))
		must(t, err)
		content = append(content, string(value))
	}
	return content
}

func TestPageThatIsItsOwnChildIsRefused(t *testing.T) {
	dir := filepath.Join(t.TempDir(), DirName)
	stores, err := OpenDisk(dir, zerolog.Nop())
	must(t, err)
	for index := range uint64(10) {
		must(t, stores.StoreLog(&raft.Log{Index: index + 1, Term: 1, Data: make([]byte, os.Getpagesize()/2)}))
	}
	var root uint64
	must(t, stores.view(func(tx *bbolt.Tx) error {
		root = uint64(tx.Bucket([]byte(logsBucket)).Root())
		return nil
	}))
	must(t, stores.Close())
	data, err := os.ReadFile(filepath.Join(dir, boltFile))
	must(t, err)
	const firstChildAt = 24
	binary.NativeEndian.PutUint64(data[int(root)*os.Getpagesize()+firstChildAt:], root)
	must(t, os.WriteFile(filepath.Join(dir, boltFile), data, 0o600))
	if _, err := OpenDisk(dir, zerolog.Nop()); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "do not form a tree") {
		t.Fatal(err)
	}
}

func TestTruncatedFileIsRefusedOrWhole(t *testing.T) {
	dir := filepath.Join(t.TempDir(), DirName)
	stores, err := OpenDisk(dir, zerolog.Nop())
	must(t, err)
	for index := range uint64(5) {
		must(t, stores.StoreLog(&raft.Log{Index: index + 1, Term: 1, Data: make([]byte, 2*os.Getpagesize())}))
	}
	want := contentOf(t, stores)
	must(t, stores.Close())
	path := filepath.Join(dir, boltFile)
	whole, err := os.ReadFile(path)
	must(t, err)

	for size := 0; size < len(whole); size += os.Getpagesize() / 2 {
		must(t, os.WriteFile(path, whole[:size], 0o600))
		store, err := readBoltStore(dir)
		if err != nil {
			if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "raft.db is cut short") {
				t.Fatalf("at %d bytes the error is %v", size, err)
			}
			continue
		}
		if !reflect.DeepEqual(contentOf(t, &Disk{boltStore: store}), want) {
			t.Fatalf("at %d bytes the content has changed unnoticed", size)
		}
		must(t, store.Close())
	}
}

func TestEntryDamagedWhileRunningStopsTheNode(t *testing.T) {
	dir := filepath.Join(t.TempDir(), DirName)
	stores, err := OpenDisk(dir, zerolog.Nop())
	must(t, err)
	defer stores.Close()
	must(t, stores.StoreLog(&raft.Log{Index: 1, Term: 7, Type: raft.LogConfiguration, Data: []byte("the voters")}))
	file, err := os.OpenFile(filepath.Join(dir, boltFile), os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	data, err := os.ReadFile(file.Name())
	must(t, err)
	_, err = file.WriteAt([]byte("T"), int64(strings.Index(string(data), "the voters")))
	must(t, err)
	var failure error
	guarded, err := Guard(stores, func(err error) { failure = err }, nil)
	must(t, err)
	if err := guarded.GetLog(1, new(raft.Log)); !errors.Is(err, ErrDamaged) || !errors.Is(failure, ErrDamaged) {
		t.Fatalf("GetLog returned %v, and the node failed with %v", err, failure)
	}
}

func TestBoltFileShrinksWithItsLog(t *testing.T) {
	dir := filepath.Join(t.TempDir(), DirName)
	stores, err := OpenDisk(dir, zerolog.Nop())
	must(t, err)
	for index := range uint64(12) {
		must(t, stores.StoreLog(&raft.Log{Index: index + 1, Term: 1, Data: make([]byte, 512<<10)}))
	}
	must(t, stores.DeleteRange(1, 11))
	must(t, stores.StoreLog(&raft.Log{Index: 13, Term: 2}))
	want := contentOf(t, stores)
	must(t, stores.Close())
	info, err := os.Stat(filepath.Join(dir, boltFile))
	if err != nil || info.Size() > 2<<20 {
		t.Fatalf("the file is %+v (%v), with one large entry left", info, err)
	}
	stores, err = OpenDisk(dir, zerolog.Nop())
	must(t, err)
	defer stores.Close()
	if first, _ := stores.FirstIndex(); first != 12 || !reflect.DeepEqual(contentOf(t, stores), want) {
		t.Fatalf("the log starts at %d, or has changed", first)
	}
}

func FuzzStoredRecords(f *testing.F) {
	entry, err := encodeEntry(&raft.Log{Index: 1, Term: 2, Data: []byte("data")})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(entry)
	f.Add(seal{1, 2, 3}.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if payload, err := decodeRecord(data); err == nil && !strings.HasPrefix(string(data), string(encodeRecord(payload))) {
			t.Fatalf("%x was read as %x", data, payload)
		}
		var first, second raft.Log
		if decodeEntry(data, &first) != nil {
			return
		}
		again, err := encodeEntry(&first)
		if err == nil && (decodeEntry(again, &second) != nil || second.Index != first.Index || string(second.Data) != string(first.Data)) {
			t.Fatalf("%+v came back as %+v", first, second)
		}
	})
}

func TestVoteIsOneWrite(t *testing.T) {
	stores := NewMemStores()
	vote := func(g *Guarded, term uint64, candidate string) {
		must(t, g.SetUint64([]byte(keyVoteTerm), term))
		if candidate != "" {
			must(t, g.Set([]byte(keyVoteCandidate), []byte(candidate)))
		}
	}
	before, err := Guard(stores, nil, nil)
	must(t, err)
	vote(before, 4, "a")
	vote(before, 5, "") // a crash between Raft's two calls
	after, err := Guard(stores.Clone(), nil, nil)
	must(t, err)
	term, _ := after.GetUint64([]byte(keyVoteTerm))
	if candidate, _ := after.Get([]byte(keyVoteCandidate)); term != 4 || string(candidate) != "a" {
		t.Fatalf("the vote is for %q in term %d", candidate, term)
	}
}

// Raft trims its log on one goroutine while it appends on another.
func TestStalledWriteIsNoticedBesideOneThatEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stores := NewMemStores()
		guarded, err := Guard(stores, nil, func() {})
		must(t, err)
		thawed := make(chan struct{})
		stores.SetHook(func() error {
			stores.SetHook(nil)
			<-thawed
			return nil
		})
		var writer sync.WaitGroup
		writer.Go(func() { _ = guarded.StoreLog(&raft.Log{Index: 2}) })
		synctest.Wait()

		must(t, guarded.DeleteRange(1, 1))
		time.Sleep(stalledWrite + time.Millisecond)
		during := guarded.Stalled()
		close(thawed)
		writer.Wait()
		synctest.Wait()
		if !during || guarded.Stalled() {
			t.Fatalf("stalled is %t during the write and %t after it", during, guarded.Stalled())
		}
	})
}

func TestMemStoresHideAnUnfinishedSnapshot(t *testing.T) {
	stores := NewMemStores()
	for index := uint64(1); index <= 4; index++ {
		sink, err := stores.Create(1, index, 1, raft.Configuration{}, 0, nil)
		must(t, err)
		if index < 4 {
			must(t, sink.Close())
		}
	}
	list, err := stores.Clone().List()
	if err != nil || len(list) != keptSnapshots || list[0].Index != 3 {
		t.Fatalf("the snapshots are %v (%v)", list, err)
	}
}

func TestChangedValueIsRefusedAtTheNextStart(t *testing.T) {
	dir := filepath.Join(t.TempDir(), DirName)
	must(t, SetValues(dir, map[string][]byte{KeyIdentity: []byte("original")}))
	path := filepath.Join(dir, boltFile)
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(data), "original", "Original")), 0o600))

	_, err = OpenDisk(dir, zerolog.Nop())
	if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "the content of raft.db has a wrong checksum") {
		t.Fatal(err)
	}
}

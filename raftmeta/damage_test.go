package raftmeta

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/rs/zerolog"
	"go.etcd.io/bbolt"
)

func copyTree(t *testing.T, from string) string {
	t.Helper()
	to := filepath.Join(t.TempDir(), "copy")
	must(t, os.CopyFS(to, os.DirFS(from)))
	return to
}

func flipBit(t *testing.T, path string, bit int) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	data[bit/8] ^= 1 << (bit % 8)
	must(t, os.WriteFile(path, data, 0o600))
}

// spoilNewerMetaPage makes bolt open the transaction before the last.
func spoilNewerMetaPage(t *testing.T, dir string) {
	t.Helper()
	const txIDAt = 64
	path := filepath.Join(dir, boltFile)
	data, err := os.ReadFile(path)
	must(t, err)
	page := os.Getpagesize()
	if binary.NativeEndian.Uint64(data[txIDAt:]) > binary.NativeEndian.Uint64(data[page+txIDAt:]) {
		page = 0
	}
	flipBit(t, path, 8*(page+txIDAt))
}

func wantRefusal(t *testing.T, cfg *Config, text string) {
	t.Helper()
	if found := Verify(filepath.Dir(cfg.Dir)); len(found) == 0 {
		t.Error("Verify finds no damage")
	}
	for range 2 { // a refused start must not make the files acceptable
		n, err := Open(*cfg)
		if err == nil {
			must(t, n.Close())
		}
		if !errors.Is(err, errDamaged) || !strings.Contains(err.Error(), text) || !strings.Contains(err.Error(), "klamm cluster rejoin") {
			t.Fatalf("Open returned %v, want %q and the way out", err, text)
		}
	}
}

func TestMetadataThatWentBackIsRefused(t *testing.T) {
	spoilers := map[string]func(t *testing.T, dir, earlier string){
		"meta page": func(t *testing.T, dir, _ string) { spoilNewerMetaPage(t, dir) },
		"old raft.db": func(t *testing.T, dir, earlier string) {
			must(t, os.Rename(filepath.Join(earlier, boltFile), filepath.Join(dir, boltFile)))
		},
		"old directory": func(t *testing.T, dir, earlier string) {
			must(t, errors.Join(os.RemoveAll(dir), os.Rename(earlier, dir)))
		},
	}
	for name, spoil := range spoilers {
		t.Run(name, func(t *testing.T) {
			cfg := onDisk(t)
			var earlier, killed string
			var issued int64
			runOnDisk(t, cfg, func(n *Node) {
				must(t, createTopic(t.Context(), n, "kept", 1))
				earlier = copyTree(t, cfg.Dir)
				first, count, err := n.AllocateProducerIDs(t.Context())
				must(t, err)
				issued, killed = first+count, copyTree(t, filepath.Dir(cfg.Dir))
			})
			for _, dataDir := range []string{filepath.Dir(cfg.Dir), killed} {
				cfg.Dir = filepath.Join(dataDir, DirName)
				spoil(t, cfg.Dir, copyTree(t, earlier))
				wantRefusal(t, cfg, "has gone back")
			}

			stored, err := ReadStored(killed)
			must(t, err)
			must(t, stored.Recover(nil))
			runOnDisk(t, cfg, func(n *Node) {
				first, _, err := n.AllocateProducerIDs(t.Context())
				if err != nil || first < issued || n.Images().Current().Topic("kept") == nil {
					t.Fatalf("after the recovery the IDs start at %d (%v), and %d were issued", first, err, issued)
				}
			})
		})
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
	for _, key := range []string{keyTerm, keyVote, keyIdentity} {
		value, err := optional(s.Get([]byte(key)))
		must(t, err)
		content = append(content, string(value))
	}
	return content
}

// isRefused fails the test if the file is accepted with any other content.
func isRefused(t *testing.T, dir string, mark writeMark, want []any) bool {
	t.Helper()
	store, err := readBoltStore(dir)
	if err == nil {
		defer store.Close()
		err = store.verify(mark)
	}
	if errors.Is(err, errDamaged) {
		return true
	}
	must(t, err)
	if !reflect.DeepEqual(contentOf(t, &diskStores{boltStore: store}), want) {
		t.Fatal("the content has changed unnoticed")
	}
	return false
}

func TestPageThatIsItsOwnChildIsRefused(t *testing.T) {
	dir := onDisk(t).Dir
	stores, err := openDiskStores(dir, zerolog.Nop())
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
	if _, err := openDiskStores(dir, zerolog.Nop()); !errors.Is(err, errDamaged) || !strings.Contains(err.Error(), "do not form a tree") {
		t.Fatal(err)
	}
}

func TestFlippedBitIsRefusedOrHarmless(t *testing.T) {
	cfg := onDisk(t)
	runOnDisk(t, cfg, func(n *Node) {
		for i := range 30 {
			must(t, createTopic(t.Context(), n, fmt.Sprint("t", i), 1))
		}
	})
	path := filepath.Join(cfg.Dir, boltFile)
	sound, err := os.ReadFile(path)
	must(t, err)
	store, err := readBoltStore(cfg.Dir)
	must(t, err)
	want := contentOf(t, &diskStores{boltStore: store})
	must(t, store.Close())
	mark, err := readMark(cfg.Dir)
	must(t, err)

	random, refused := rand.New(rand.NewPCG(1, 1)), 0
	for flips := 0; flips < 400; {
		bit := random.IntN(8 * len(sound))
		if sound[bit/8] == 0 { // most of the file is unused
			continue
		}
		flips++
		flipBit(t, path, bit)
		if isRefused(t, cfg.Dir, mark, want) {
			refused++
		}
		flipBit(t, path, bit)
	}
	if refused < 100 {
		t.Fatalf("only %d flips were refused, so few can have met the content", refused)
	}
}

func TestEntryDamagedWhileRunningStopsTheNode(t *testing.T) {
	dir := onDisk(t).Dir
	stores, err := openDiskStores(dir, zerolog.Nop())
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
	guarded, err := guard(stores, func(err error) { failure = err }, nil)
	must(t, err)
	if err := guarded.GetLog(1, new(raft.Log)); !errors.Is(err, errDamaged) || !errors.Is(failure, errDamaged) {
		t.Fatalf("GetLog returned %v, and the node failed with %v", err, failure)
	}
}

// withSnapshot leaves a node with a topic in its one snapshot, and returns the snapshot's directory.
func withSnapshot(t *testing.T, cfg *Config, trailing uint64) (dir string) {
	runOnDisk(t, cfg, func(n *Node) {
		conf := n.raft.ReloadableConfig()
		conf.TrailingLogs = trailing
		must(t, n.raft.ReloadConfig(conf))
		must(t, createTopic(t.Context(), n, "t", 1))
		must(t, n.raft.Snapshot().Error())
		list, err := n.stores.List()
		must(t, err)
		dir = filepath.Join(cfg.Dir, snapshotsDir, list[0].ID)
	})
	return dir
}

func TestDamagedSnapshotIsReplacedByTheLogOrRefused(t *testing.T) {
	for name, spoil := range map[string]func(t *testing.T, dir string){
		"state":   func(t *testing.T, dir string) { flipBit(t, filepath.Join(dir, snapshotStateFile), 100) },
		"missing": func(t *testing.T, dir string) { must(t, os.RemoveAll(dir)) },
		"voters": func(t *testing.T, dir string) {
			path := filepath.Join(dir, snapshotMetaFile)
			meta, err := os.ReadFile(path)
			must(t, err)
			flipBit(t, path, 8*(strings.Index(string(meta), `"Suffrage":0`)+len(`"Suffrage":`)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := onDisk(t)
			spoil(t, withSnapshot(t, cfg, 100))
			runOnDisk(t, cfg, func(n *Node) {
				if list, err := n.stores.List(); err != nil || len(list) > 0 || n.Images().Current().Topic("t") == nil {
					t.Fatalf("the snapshots are %v (%v), or the topic is gone", list, err)
				}
			})
			spoil(t, withSnapshot(t, resetDisk(t, cfg), 0))
			wantRefusal(t, cfg, "the log no longer holds its entries")
		})
	}
}

func resetDisk(t *testing.T, cfg *Config) *Config {
	cfg.Dir, cfg.ClusterID = filepath.Join(t.TempDir(), DirName), ""
	return cfg
}

func TestEarlierReleaseSharesTheStore(t *testing.T) {
	cfg := onDisk(t)
	runOnDisk(t, cfg, func(n *Node) { must(t, createTopic(t.Context(), n, "t", 1)) })
	earlier, err := raftboltdb.NewBoltStore(filepath.Join(cfg.Dir, boltFile))
	must(t, err)
	last, err := earlier.LastIndex()
	must(t, err)
	var entry raft.Log
	must(t, earlier.GetLog(last, &entry))
	must(t, earlier.StoreLog(&raft.Log{Index: last + 1, Term: entry.Term, Type: raft.LogNoop, AppendedAt: entry.AppendedAt}))
	must(t, earlier.Close())
	runOnDisk(t, cfg, func(n *Node) {
		var noop raft.Log
		must(t, n.stores.GetLog(last+1, &noop))
		if noop.Term != entry.Term || noop.Type != raft.LogNoop || n.Images().Current().Topic("t") == nil {
			t.Fatalf("entry %d is %+v, or the topic is gone", last+1, noop)
		}
	})
	if found := Verify(filepath.Dir(cfg.Dir)); len(found) > 0 {
		t.Fatal(found)
	}
}

func TestBoltFileShrinksWithItsLog(t *testing.T) {
	dir := onDisk(t).Dir
	stores, err := openDiskStores(dir, zerolog.Nop())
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
	stores, err = openDiskStores(dir, zerolog.Nop())
	must(t, err)
	defer stores.Close()
	if first, _ := stores.FirstIndex(); first != 12 || !reflect.DeepEqual(contentOf(t, stores), want) {
		t.Fatalf("the log starts at %d, or has changed", first)
	}
}

func TestMetadataIsPrivate(t *testing.T) {
	cfg := onDisk(t)
	aside := cfg.Dir + ".20260101T000000.000" + asideSuffix
	must(t, os.Mkdir(aside, 0o755))
	for range 2 {
		runOnDisk(t, cfg, func(*Node) {})
		for _, dir := range []string{cfg.Dir, aside} {
			if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
				t.Fatalf("%s is %v (%v)", dir, info.Mode(), err)
			}
			must(t, os.Chmod(dir, 0o755))
		}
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

func TestTruncatedFileIsRefusedOrWhole(t *testing.T) {
	dir := onDisk(t).Dir
	stores, err := openDiskStores(dir, zerolog.Nop())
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
			if !errors.Is(err, errDamaged) || !strings.Contains(err.Error(), "raft.db is cut short") {
				t.Fatalf("at %d bytes the error is %v", size, err)
			}
			continue
		}
		if !reflect.DeepEqual(contentOf(t, &diskStores{boltStore: store}), want) {
			t.Fatalf("at %d bytes the content has changed unnoticed", size)
		}
		must(t, store.Close())
	}
}

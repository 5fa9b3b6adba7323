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

	"github.com/klamm-mq/klamm/raftmeta/lifecycle"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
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
	path := filepath.Join(dir, "raft.db")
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
	if found := lifecycle.Verify(filepath.Dir(cfg.Dir)); len(found) == 0 {
		t.Error("Verify finds no damage")
	}
	for range 2 { // a refused start must not make the files acceptable
		n, err := Open(*cfg)
		if err == nil {
			must(t, n.Close())
		}
		refused := errors.Is(err, raftstore.ErrDamaged) && strings.Contains(err.Error(), text)
		if !refused || !strings.Contains(err.Error(), "klamm cluster rejoin") {
			t.Fatalf("Open returned %v, want %q and the way out", err, text)
		}
	}
}

func TestMetadataThatWentBackIsRefused(t *testing.T) {
	spoilers := map[string]func(t *testing.T, dir, earlier string){
		"meta page": func(t *testing.T, dir, _ string) { spoilNewerMetaPage(t, dir) },
		"old raft.db": func(t *testing.T, dir, earlier string) {
			must(t, os.Rename(filepath.Join(earlier, "raft.db"), filepath.Join(dir, "raft.db")))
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
				cfg.Dir = filepath.Join(dataDir, raftstore.DirName)
				spoil(t, cfg.Dir, copyTree(t, earlier))
				wantRefusal(t, cfg, "has gone back")
			}

			stored, err := lifecycle.ReadStored(killed)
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
func contentOf(t *testing.T, stored *raftstore.Contents) (content []any) {
	t.Helper()
	first, firstErr := stored.Log.FirstIndex()
	last, lastErr := stored.Log.LastIndex()
	must(t, errors.Join(firstErr, lastErr))
	for index := first; index <= last && last > 0; index++ {
		var entry raft.Log
		must(t, stored.Log.GetLog(index, &entry))
		content = append(content, entry.Index, entry.Term, entry.Type, string(entry.Data))
	}
	for _, key := range []string{"CurrentTerm", "Vote", raftstore.KeyIdentity} {
		value, err := raftstore.Lookup(stored.Values, key)
		must(t, err)
		content = append(content, string(value))
	}
	return content
}

// readContent returns the content of a directory's stores, unless they are refused as damaged.
func readContent(t *testing.T, dir string) (content []any, refused bool) {
	t.Helper()
	err := raftstore.Read(dir, func(stored *raftstore.Contents) error {
		if stored.Damage == nil {
			content = contentOf(t, stored)
		}
		return stored.Damage
	})
	if errors.Is(err, raftstore.ErrDamaged) {
		return nil, true
	}
	must(t, err)
	return content, false
}

func TestFlippedBitIsRefusedOrHarmless(t *testing.T) {
	cfg := onDisk(t)
	runOnDisk(t, cfg, func(n *Node) {
		for i := range 30 {
			must(t, createTopic(t.Context(), n, fmt.Sprint("t", i), 1))
		}
	})
	path := filepath.Join(cfg.Dir, "raft.db")
	sound, err := os.ReadFile(path)
	must(t, err)
	want, _ := readContent(t, cfg.Dir)

	random, refused := rand.New(rand.NewPCG(1, 1)), 0
	for flips := 0; flips < 400; {
		bit := random.IntN(8 * len(sound))
		if sound[bit/8] == 0 { // most of the file is unused
			continue
		}
		flips++
		flipBit(t, path, bit)
		if got, isRefused := readContent(t, cfg.Dir); isRefused {
			refused++
		} else if !reflect.DeepEqual(got, want) {
			t.Fatal("the content has changed unnoticed")
		}
		flipBit(t, path, bit)
	}
	if refused < 100 {
		t.Fatalf("only %d flips were refused, so few can have met the content", refused)
	}
}

// withSnapshot leaves a node with a topic in its one snapshot, and returns the snapshot's directory.
func withSnapshot(t *testing.T, cfg *Config, trailing uint64) (dir string) {
	runOnDisk(t, cfg, func(n *Node) {
		conf := n.quorum.Raft().ReloadableConfig()
		conf.TrailingLogs = trailing
		must(t, n.quorum.Raft().ReloadConfig(conf))
		must(t, createTopic(t.Context(), n, "t", 1))
		must(t, n.quorum.Raft().Snapshot().Error())
		list, err := n.stores.List()
		must(t, err)
		dir = filepath.Join(cfg.Dir, "snapshots", list[0].ID)
	})
	return dir
}

func TestDamagedSnapshotIsReplacedByTheLogOrRefused(t *testing.T) {
	for name, spoil := range map[string]func(t *testing.T, dir string){
		"state":   func(t *testing.T, dir string) { flipBit(t, filepath.Join(dir, "state.bin"), 100) },
		"missing": func(t *testing.T, dir string) { must(t, os.RemoveAll(dir)) },
		"voters": func(t *testing.T, dir string) {
			path := filepath.Join(dir, "meta.json")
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
	cfg.Dir, cfg.ClusterID = filepath.Join(t.TempDir(), raftstore.DirName), ""
	return cfg
}

func TestEarlierReleaseSharesTheStore(t *testing.T) {
	cfg := onDisk(t)
	runOnDisk(t, cfg, func(n *Node) { must(t, createTopic(t.Context(), n, "t", 1)) })
	earlier, err := raftboltdb.NewBoltStore(filepath.Join(cfg.Dir, "raft.db"))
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
	if found := lifecycle.Verify(filepath.Dir(cfg.Dir)); len(found) > 0 {
		t.Fatal(found)
	}
}

func TestMetadataIsPrivate(t *testing.T) {
	cfg := onDisk(t)
	aside := cfg.Dir + ".20260101T000000.000.old"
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

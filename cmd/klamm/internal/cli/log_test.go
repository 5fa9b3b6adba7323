package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/protocol/batch"
)

func copyDir(t *testing.T, dir string) string {
	t.Helper()
	copied := t.TempDir()
	must(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

func TestVerifyAndDump(t *testing.T) {
	sh, c := startShell(t)
	const segment = "orders-0/00000000000000000000.log"
	dir := c.Node(1).DataDir()
	sh.fed("\x1b[2J\u009b\xff\n").ok("produce orders -k k -H h=1")
	client := sh.client(kgo.TransactionalID("t"), kgo.DefaultProduceTopic("orders"))
	must(t, client.BeginTransaction())
	must(t, client.ProduceSync(t.Context(), kgo.StringRecord("aborted")).FirstErr())
	must(t, client.EndTransaction(t.Context(), kgo.TryAbort))
	eventually(t, "the marker is written", func() bool {
		return *decoded[topicDescription](sh, "topic describe orders").Partitions[0].End == 3
	})
	sh.fails("log verify "+dir, "stop its broker first")
	c.Node(1).Stop()

	sh.shows("log verify "+dir, "orders-0 0 3 2 ", "no damage")
	sh.fails("log verify "+dir+"/orders-0", "not a Klamm data directory")
	sh.fails("log dump "+dir, "name a partition's directory")
	sh.shows("log dump "+dir+"/orders-0", `key="k" value="\x1b[2J\u009b\xff" "h"="1"`,
		"transactional", `key=null value="aborted"`, "marker=abort")
	var second dumpedBatch
	must(t, json.NewDecoder(strings.NewReader(sh.ok("log dump --json --from 1 "+dir+"/"+segment))).Decode(&second))
	if second.BaseOffset != 1 || len(second.Records) != 1 || string(second.Records[0].Value) != "aborted" {
		t.Errorf("dumped %+v", second)
	}
	sh.shows("cluster rejoin --dry-run "+dir, "lone broker")

	edited := func(name string, edit func([]byte) []byte) string {
		copied := copyDir(t, dir)
		data, err := os.ReadFile(filepath.Join(copied, name))
		must(t, err)
		data = edit(data)
		if data == nil {
			must(t, os.Remove(filepath.Join(copied, name)))
		} else {
			must(t, os.WriteFile(filepath.Join(copied, name), data, 0o600))
		}
		return copied
	}
	flip := func(at int64) func([]byte) []byte { return func(b []byte) []byte { b[at] ^= 1; return b } }
	remove := func([]byte) []byte { return nil }
	for want, damaged := range map[string]string{
		"at byte 0":             edited(segment, flip(batch.HeaderSize+5)),
		"offset 0, where 1":     edited(segment, flip(second.Position+7)),
		"bytes, and had":        edited(segment, func(b []byte) []byte { return b[:second.Position] }),
		"cut off":               edited(segment, func(b []byte) []byte { return b[:len(b)-1] }),
		"0.log: no such file":   edited(segment, remove),
		"checkpoint is damaged": edited("checkpoint", flip(2)),
		"raft.db: no such file": edited("raft/raft.db", remove),
		"raft.db is cut short":  edited("raft/raft.db", func(b []byte) []byte { return b[:3*os.Getpagesize()] }),
	} {
		contains(t, sh.fails("log verify "+damaged, "is damaged").out, want)
	}
	short := edited("raft/raft.db", func(b []byte) []byte { return b[:2*os.Getpagesize()] })
	if _, err := broker.Start(broker.Config{DataDir: short, Listen: "127.0.0.1:0", HTTP: "off"}); err == nil ||
		!strings.Contains(err.Error(), "raft") {
		t.Errorf("a start on a copy that was cut short gave %v", err)
	}
	sh.shows("log verify "+edited(segment, func(b []byte) []byte {
		return append(b, b[:70]...)
	}), "orders-0 0 3 2 ", "Torn tail", "no damage")
	sh.shows("log verify "+edited("checkpoint", remove), "orders-0 0 3 2 ", "no damage")
	contains(t, sh.fails("log dump "+edited(segment, flip(batch.HeaderSize+5))+"/orders-0", "damage in 1 batch").out, "DAMAGE", "aborted")
}

func FuzzDump(f *testing.F) {
	f.Add([]byte(batch.Build(batch.NoProducer(), []batch.Record{{Key: []byte("\x1b"), Value: []byte("\u202e")}})))
	f.Add([]byte(batch.BuildMarker(1, 0, 0, true, 0)))
	f.Fuzz(func(t *testing.T, content []byte) {
		path := filepath.Join(t.TempDir(), "0.log")
		must(t, os.WriteFile(path, content, 0o600))
		if out := newShell(t).run(t.Context(), "log dump", path).out; escape(out, "\n") != out {
			t.Errorf("printed %q", out)
		}
	})
}

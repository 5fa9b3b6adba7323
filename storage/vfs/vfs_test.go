package vfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func content(fsys FS, path string) string {
	data, err := ReadFile(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return "missing"
	}
	return string(data)
}

func TestMemBehavesLikeOS(t *testing.T) {
	for name, fsys := range map[string]FS{"os": OS(), "mem": NewMem()} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "a", "b")
			path := filepath.Join(dir, "file")
			must(t, fsys.MkdirAll(filepath.Join(dir, "sub")))
			must(t, WriteFile(fsys, path, []byte("hello")))
			f, err := fsys.Open(path)
			must(t, err)
			defer f.Close()
			must(t, f.Truncate(2))
			_, err = f.WriteAt([]byte("y"), 3)
			must(t, errors.Join(err, f.Sync(), f.DropCache(), ReplaceFile(fsys, path, []byte("new"))))
			must(t, errors.Join(fsys.Sync(path+"-gone"), fsys.RemoveAll(path+"-gone")))
			old := make([]byte, 5)
			n, eof := f.ReadAt(old, 0)
			entries, err := fsys.ReadDir(dir)
			must(t, err)
			lock, err := fsys.Lock(dir)
			must(t, err)
			defer lock.Close()
			_, locked := fsys.Lock(dir)
			got := fmt.Sprintf("%q %v %s %s %v %v",
				old[:n], eof, content(fsys, path), content(fsys, path+"-gone"), entries, errors.Is(locked, ErrLocked))
			if want := `"he\x00y" EOF new missing [{file false} {sub true}] true`; got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
		})
	}
}

func TestSendToASocket(t *testing.T) {
	data, path := bytes.Repeat([]byte("0123456"), 1<<20), filepath.Join(t.TempDir(), "file")
	must(t, WriteFile(OS(), path, data))
	f, err := OS().Open(path)
	must(t, err)
	defer f.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer client.Close()
	server, err := listener.Accept()
	must(t, err)
	sent := make(chan error, 2)
	go func() {
		sent <- f.SendTo(server, 3, int64(len(data))-3)
		sent <- f.SendTo(server, int64(len(data)), 1)
		server.Close()
	}()
	got, err := io.ReadAll(client)
	must(t, errors.Join(err, <-sent))
	if err := <-sent; !bytes.Equal(got, data[3:]) || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("got %d bytes of %d, and past the end: %v", len(got), len(data)-3, err)
	}
}

func TestCrashes(t *testing.T) {
	m := NewMem()
	must(t, ReplaceFile(m, "/kept", []byte("safe")))
	f, err := m.Open("/kept")
	must(t, err)
	_, err = f.WriteAt([]byte("12"), 4)
	must(t, errors.Join(err, WriteFile(m, "/unlinked", nil), m.Sync("/unlinked")))
	show := func(m *Mem) string { return content(m, "/kept") + " " + content(m, "/unlinked") }
	killed := m.Clone(Kill())
	seen := map[string]bool{}
	for seed := range uint64(300) {
		got := show(m.Clone(PowerCut(seed)))
		seen[got] = true
		if !strings.HasPrefix(got, "safe") || got != show(m.Clone(PowerCut(seed))) {
			t.Fatalf("seed %d left %q", seed, got)
		}
	}
	for _, want := range []string{"safe missing", "safe1 ", "safe12 ", "safe1\x00 ", "safe\x002 "} {
		if !seen[want] {
			t.Errorf("no power cut left %q", want)
		}
	}
	_, err = f.WriteAt([]byte("XXXXXX"), 0)
	must(t, err)
	if got := show(killed) + "," + show(killed.Clone(LoseUnsynced())); got != "safe12 ,safe missing" {
		t.Fatalf("a kill, and a power cut after it, left %q", got)
	}
}

func TestCapacityAndHook(t *testing.T) {
	m := NewMem()
	m.SetCapacity(3)
	if err := WriteFile(m, "file", []byte("hello")); !IsFull(err) || content(m, "file") != "hel" {
		t.Fatalf("got %v and %q", err, content(m, "file"))
	}
	must(t, m.RemoveAll("file"))
	must(t, WriteFile(m, "file", []byte("abc")))
	m.SetHook(func(Op) error { return io.ErrClosedPipe })
	if err := m.Sync("file"); !errors.Is(err, io.ErrClosedPipe) {
		t.Fatalf("the hook's error became %v", err)
	}
}

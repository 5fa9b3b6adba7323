package vfs

import (
	"bytes"
	"io"
	"net"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func tempFile(t *testing.T, data []byte) *osFile {
	path := filepath.Join(t.TempDir(), "file")
	must(t, WriteFile(OS(), path, data))
	f, err := OS().Open(path)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return f.(*osFile)
}

func TestSendToGoesOnWithoutSendfile(t *testing.T) {
	for _, refusal := range []error{unix.EINVAL, unix.ENOSYS, unix.EOPNOTSUPP} {
		data := bytes.Repeat([]byte("0123456"), 100)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		client, err := net.Dial("tcp", listener.Addr().String())
		must(t, err)
		server, err := listener.Accept()
		must(t, err)
		calls := 0
		worksOnce := func(to, from int, off *int64, _ int) (int, error) {
			calls++
			if calls == 1 {
				return unix.Sendfile(to, from, off, 10)
			}
			return -1, refusal
		}
		must(t, tempFile(t, data).sendWith(worksOnce, server, 3, 600))
		server.Close()
		got, err := io.ReadAll(client)
		client.Close()
		listener.Close()
		if err != nil || !bytes.Equal(got, data[3:603]) {
			t.Fatalf("after %v: got %q, %v", refusal, got, err)
		}
	}
}

func TestOnlyInterruptedCallsAreRepeated(t *testing.T) {
	outcomes := []error{unix.EINTR, unix.EINTR, unix.EIO, nil}
	err := ignoringEINTR(func() error {
		outcome := outcomes[0]
		outcomes = outcomes[1:]
		return outcome
	})
	if err != unix.EIO || len(outcomes) != 1 { //nolint:errorlint // it must come back as it is
		t.Fatalf("got %v with %d calls to go, want EIO with 1", err, len(outcomes))
	}
}

func TestAllocatedFilesTakeRealSpace(t *testing.T) {
	const size = 1 << 20
	ways := map[string]func(*osFile, int64) error{"preallocated": (*osFile).Allocate, "written": (*osFile).fillWithRandomBytes}
	for name, allocate := range ways {
		f := tempFile(t, nil)
		must(t, f.Truncate(size/2)) // a sparse copy has the length and not the space
		must(t, allocate(f, size))
		must(t, f.Sync())
		var st unix.Stat_t
		must(t, unix.Fstat(f.fd, &st))
		if st.Size != size || st.Blocks*512 < size {
			t.Fatalf("%s: %d bytes in %d blocks, want %d bytes", name, st.Size, st.Blocks, size)
		}
	}
}

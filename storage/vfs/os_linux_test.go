package vfs

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestBlocksAreCountedInFragments(t *testing.T) {
	virtiofs := unix.Statfs_t{Bsize: 1 << 20, Frsize: 4096}
	if got := blockSize(&virtiofs); got != 4096 {
		t.Fatalf("a block has %d bytes, want 4096", got)
	}
}

func TestReadsLeaveTheAccessTimeAlone(t *testing.T) {
	dir, longAgo := t.TempDir(), time.Unix(1000, 0)
	file := filepath.Join(dir, "file")
	err := errors.Join(WriteFile(OS(), file, []byte("x")), os.Chtimes(file, longAgo, time.Time{}), os.Chtimes(dir, longAgo, time.Time{}))
	_, readErr := ReadFile(OS(), file)
	_, listErr := OS().ReadDir(dir)
	if err := errors.Join(err, readErr, listErr); err != nil {
		t.Fatal(err)
	}

	for _, path := range []string{file, dir} {
		var st unix.Stat_t
		if err := unix.Stat(path, &st); err != nil || st.Atim.Nano() != longAgo.UnixNano() {
			t.Errorf("%s was accessed at %v, with the error %v", path, st.Atim, err)
		}
	}
}

func TestSyncfsIsUsedOnlyWhereItReportsErrors(t *testing.T) {
	for release, want := range map[string]bool{
		"4.18.0-553.el8_10.x86_64": false, "5.4.0-216-generic": false, "5.7.19": false, "unknown": false,
		"5.8.0": true, "5.15.167.4-microsoft-standard-WSL2": true, "6.1-rc1": true,
	} {
		if got := syncfsReportsErrors(release); got != want {
			t.Errorf("%s: got %v, want %v", release, got, want)
		}
	}
}

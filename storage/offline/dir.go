package offline

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// Dir is a data directory that no broker is using.
type Dir struct {
	Identity manifest.Identity

	path string
	lock io.Closer
}

// Open locks a data directory against brokers. The error matches vfs.ErrLocked if one is using it.
func Open(path string) (*Dir, error) {
	data, err := os.ReadFile(filepath.Join(path, manifest.IdentityFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not a Klamm data directory: it has no %s", path, manifest.IdentityFile)
	}

	d := &Dir{path: path}
	if err == nil {
		d.Identity, err = manifest.ParseIdentity(data)
	}
	if err == nil {
		d.lock, err = vfs.OS().Lock(path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use data directory %s: %w", path, err)
	}
	return d, nil
}

// Close unlocks the directory.
func (d *Dir) Close() error { return d.lock.Close() }

// RenewID gives the directory a new ID. Its cluster then takes it for a replaced disk, and trusts nothing that it holds.
func (d *Dir) RenewID() error {
	rand.Read(d.Identity.DirectoryID[:])
	return vfs.ReplaceFile(vfs.OS(), filepath.Join(d.path, manifest.IdentityFile), d.Identity.Encode())
}

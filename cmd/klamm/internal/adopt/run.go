package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/klamm-mq/klamm/cmd/klamm/internal/kafkadir"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/lifecycle"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/delaylog"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/offline"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// checkDataDir refuses a data directory that is in use, or that would keep Kafka from starting.
func (p *Plan) checkDataDir(dirs []*kafkadir.Dir) error {
	for _, dir := range dirs {
		kafkaPassesOver := filepath.Base(p.DataDir) == storage.DirInKafkas && sameFile(filepath.Dir(p.DataDir), dir.Path)
		if isWithin(p.DataDir, dir.Path) && !kafkaPassesOver {
			return fmt.Errorf("it lies in Kafka's directory, where Kafka would not start beside it; give one outside it, or %s",
				filepath.Join(dir.Path, storage.DirInKafkas))
		}
	}

	listing, err := p.options.FS.ReadDir(p.DataDir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case slices.Contains(listing, vfs.Entry{Name: manifest.IdentityFile}):
		return p.checkDone()
	}
	return storage.CheckAdoptable(listing)
}

// checkDone accepts a finished directory only if it came from this plan, as after a run that was killed at its very end. Each
// start of Kafka changes its leader epochs, and so the digest.
func (p *Plan) checkDone() error {
	data, err := offline.Open(p.DataDir)
	if errors.Is(err, vfs.ErrLocked) {
		return errors.New("a running Klamm uses it; give a new directory")
	}
	if err != nil {
		return err
	}
	defer data.Close()

	digest, err := lifecycle.ReadAdoption(p.DataDir)
	p.Done = err == nil && digest == p.digest && data.Identity.NodeID == p.Node && data.Identity.ClusterID == p.ClusterID
	if !p.Done {
		return errors.New("it holds Klamm's data already, and not from this state of Kafka; give a new directory, or delete this one " +
			"if nothing in it is needed")
	}
	return nil
}

// Run writes the data directory. It tells progress how many bytes of the logs it has been through.
func (p *Plan) Run(ctx context.Context, progress func(bytes int64)) (err error) {
	if err := p.CheckSkipped(); err != nil || p.Done {
		return err
	}
	settings := config.Defaults()
	adoption, err := storage.BeginAdoption(storage.Options{
		FS: p.options.FS, Dir: p.DataDir, NodeID: p.Node, Config: func() *config.Broker { return settings },
		Clock: clock.New(nil), NewHold: delaylog.NewHold, MaxOpenFiles: 16,
	}, p.ClusterID)
	if err != nil {
		return fmt.Errorf("cannot use %s as --data: %w", p.DataDir, err)
	}
	defer func() { err = errors.Join(err, adoption.Close()) }()

	if err := p.checkSpace(); err != nil {
		return err
	}
	if err := p.addLogs(ctx, adoption, progress); err != nil {
		return err
	}
	self := rpc.Server{NodeID: p.Node, DirectoryID: adoption.Identity().DirectoryID}
	if err := lifecycle.StoreAdoption(p.DataDir, self, p.ClusterID, p.digest, p.records); err != nil {
		return err
	}

	for _, dir := range p.stopped {
		if err := dir.CheckStoppedCleanly(); err != nil {
			return err
		}
	}
	return adoption.Finish()
}

// checkSpace comes after the leftovers of an interrupted run have gone, since they take space too.
func (p *Plan) checkSpace() error {
	_, free, err := p.options.FS.Space(p.DataDir)
	if err == nil && free < p.CopyBytes {
		return fmt.Errorf("%s has %d MiB free, and the copies need %d; free some space, or share the closed segments with --link",
			p.DataDir, free>>20, p.CopyBytes>>20+1)
	}
	return err
}

func (p *Plan) addLogs(ctx context.Context, adoption *storage.Adoption, progress func(bytes int64)) error {
	var done int64
	for _, log := range p.logs {
		for i := range log.Segments {
			s := &log.Segments[i]
			s.Read = func(take func([]byte) error) error {
				return p.reader.Read(s.Path, func(batches []byte) error {
					done += int64(len(batches))
					progress(done)
					return errors.Join(take(batches), ctx.Err())
				})
			}
		}

		err := adoption.Add(log)
		if errors.Is(err, storage.ErrBadBatch) {
			return fmt.Errorf("%w; restore the file, or have Kafka fetch this replica again from another", err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// isWithin reports whether an absolute path is dir or lies below it, also by way of a symbolic link. It need not exist.
func isWithin(path, dir string) bool {
	for {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		if sameFile(path, dir) {
			return true
		}
		if path == filepath.Dir(path) {
			return false
		}
		path = filepath.Dir(path)
	}
}

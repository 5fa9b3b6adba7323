package kafkadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/internal/config"
)

const (
	identityFile      = "meta.properties"
	lockFile          = ".lock"
	cleanShutdownFile = ".kafka_cleanshutdown"

	// MetadataDir is the directory of the metadata log.
	MetadataDir = "__cluster_metadata-0"
)

// Dir is one of a node's log.dirs, or its metadata.log.dir.
type Dir struct {
	Path      string // It is absolute.
	ClusterID string
	NodeID    int32
	// cleanShutdown describes the file that Kafka writes last at a stop and removes at a start. It is nil if there is none.
	cleanShutdown fs.FileInfo
}

// Open reads whose directory this is. It refuses one that a running Kafka uses, and one from ZooKeeper mode.
func Open(path string) (*Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	properties, err := config.FromFile(filepath.Join(path, identityFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not a data directory of Kafka's: it has no %s; give what log.dirs names", path, identityFile)
	}
	if err != nil {
		return nil, err
	}

	d := &Dir{Path: path}
	if err := d.setIdentity(properties.Values); err != nil {
		return nil, fmt.Errorf("%s: %w", properties.Name, err)
	}
	if err := d.checkUnlocked(); err != nil {
		return nil, err
	}
	d.cleanShutdown, err = os.Stat(filepath.Join(path, cleanShutdownFile))
	if errors.Is(err, fs.ErrNotExist) {
		return d, nil
	}
	return d, err
}

func (d *Dir) setIdentity(values map[string]string) error {
	value := func(name string) string { return strings.TrimSpace(values[name]) }
	switch version := value("version"); version {
	case "1":
	case "0", "":
		return errors.New("this broker runs in ZooKeeper mode; migrate the cluster to KRaft first, or copy it with klamm mirror create")
	default:
		return fmt.Errorf("its version %.20q is unknown; copy the cluster with klamm mirror create", version)
	}

	nodeID, err := strconv.ParseUint(value("node.id"), 10, 31)
	if err != nil || value("cluster.id") == "" {
		return errors.New("it lacks a valid node.id or cluster.id; restore the file")
	}
	d.ClusterID, d.NodeID = value("cluster.id"), int32(nodeID)
	return nil
}

// checkUnlocked asks about the lock without taking it. Java's FileChannel.tryLock is a record lock, which flock would not see.
func (d *Dir) checkUnlocked() error {
	file, err := os.Open(filepath.Join(d.Path, lockFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()

	lock := unix.Flock_t{Type: unix.F_RDLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock); err != nil {
		return &fs.PathError{Op: "test the lock on", Path: file.Name(), Err: err}
	}
	if lock.Type != unix.F_UNLCK {
		return fmt.Errorf("a running Kafka holds the lock on %s; stop every node of the cluster first", file.Name())
	}
	return nil
}

// CheckStoppedCleanly fails unless Kafka has synced and closed every log, and has not been started since Open. Without that, a
// log may have a torn tail, and the checkpoints may be out of date.
func (d *Dir) CheckStoppedCleanly() error {
	if d.cleanShutdown == nil {
		return fmt.Errorf("%s has no %s, so Kafka did not stop cleanly; start it, wait until it serves clients, and stop it with "+
			"SIGTERM, allowing it time to finish", d.Path, cleanShutdownFile)
	}
	if err := d.checkUnlocked(); err != nil {
		return err
	}
	now, err := os.Stat(filepath.Join(d.Path, cleanShutdownFile))
	if err != nil || !now.ModTime().Equal(d.cleanShutdown.ModTime()) {
		return fmt.Errorf("meanwhile Kafka was started on %s; stop it, and run the command again", d.Path)
	}
	return nil
}

// HasMetadata reports whether the directory has a copy of the metadata log.
func (d *Dir) HasMetadata() bool { return isDir(filepath.Join(d.Path, MetadataDir)) }

// isDir follows symbolic links, as Kafka does.
func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

package storage

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// formatOrRecover formats a new data directory, and recovers any other once it is known to be this node's. A directory that
// is refused is left untouched. NewParents are the directories in which Open has made an entry.
func (s *Store) formatOrRecover(newParents []string) error {
	listing, err := s.fs.ReadDir(s.dir)
	if err != nil {
		return err
	}

	data, err := vfs.ReadFile(s.fs, s.path(manifest.IdentityFile))
	if errors.Is(err, fs.ErrNotExist) {
		if err := checkHoldsNoLogs(s.dir, listing); err != nil {
			return err
		}
		return s.format(newParents)
	}
	if err != nil {
		return err
	}

	identity, err := manifest.ParseIdentity(data)
	if err != nil {
		return err
	}
	if identity.NodeID != s.options.NodeID {
		return fmt.Errorf("it belongs to node %d, and this is node %d", identity.NodeID, s.options.NodeID)
	}
	s.setIdentity(identity)
	return s.recover(listing)
}

// checkHoldsNoLogs refuses a directory without an identity that holds somebody's data all the same.
func checkHoldsNoLogs(dir string, listing []vfs.Entry) error {
	for _, entry := range listing {
		if entry.Name == kafkaIdentityFile || entry.Name == "__cluster_metadata-0" {
			return fmt.Errorf("it holds Apache Kafka's data (%s). In a cluster of several brokers, follow docs/adoption.md. For a "+
				"lone one, stop Kafka, run this, and then start Klamm again as now: %s", entry.Name, AdoptCommand(dir))
		}
		if entry.Name == unfinishedAdoptionFile {
			return errors.New("klamm adopt has not finished with it; run that command again")
		}
	}
	for _, entry := range listing {
		if _, isLog := manifest.ParseLogDir(entry.Name); isLog && entry.Dir {
			return fmt.Errorf("it holds the partition directory %q but no %s; use an empty directory", entry.Name, manifest.IdentityFile)
		}
	}
	return nil
}

// format writes an empty checkpoint and a new identity. The identity's rename comes last, so a crash leaves a directory that
// is still new.
func (s *Store) format(newParents []string) error {
	// The node may be joining a cluster at any level, and is raised to that once it hears of it.
	identity := manifest.Identity{NodeID: s.options.NodeID, FormatLevel: format.Oldest}
	rand.Read(identity.DirectoryID[:])
	s.setIdentity(identity)

	empty, identityPath := s.checkpoint.NextFrame(nil), s.path(manifest.IdentityFile)
	temporary := identityPath + vfs.TempSuffix
	err := errors.Join(vfs.WriteFile(s.fs, s.checkpointPath(), empty), vfs.WriteFile(s.fs, temporary, identity.Encode()))
	if err != nil {
		return markIfFull(err)
	}
	s.checkpoint.Written(nil, int64(len(empty)))

	if err := s.fs.Sync(append([]string{s.checkpointPath(), temporary, s.dir}, newParents...)...); err != nil {
		return err
	}
	if err := s.fs.Rename(temporary, identityPath); err != nil {
		return err
	}
	return s.fs.Sync(s.dir)
}

// parentsToSync lists the directories that will gain an entry when dir is made. Unless they are synced, a power cut can take
// the whole data directory away.
func parentsToSync(fsys vfs.FS, dir string) []string {
	var parents []string
	for parent := filepath.Dir(dir); parent != dir; dir, parent = parent, filepath.Dir(parent) {
		if _, err := fsys.Size(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		parents = append(parents, parent)
	}
	return parents
}

// Identity says whose data the directory holds.
func (s *Store) Identity() manifest.Identity {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.identity
}

// SetClusterID durably records the cluster that the directory belongs to. That can never be changed.
func (s *Store) SetClusterID(clusterID string) error {
	s.maintenance.lock()
	defer s.maintenance.unlock()

	identity := s.Identity()
	if identity.ClusterID == clusterID {
		return nil
	}
	if identity.ClusterID != "" {
		return fmt.Errorf("data directory %s belongs to cluster %q, not %q", s.dir, identity.ClusterID, clusterID)
	}
	identity.ClusterID = clusterID
	return s.writeIdentity(identity)
}

// FormatLevel returns the highest level that may be written to the directory.
func (s *Store) FormatLevel() format.Level { return format.Level(s.formatLevel.Load()) }

// RaiseFormatLevel durably marks the directory as holding data of a level. Releases that do not know the level then refuse it.
func (s *Store) RaiseFormatLevel(level format.Level) error {
	if level <= s.FormatLevel() {
		return nil
	}
	s.maintenance.lock()
	defer s.maintenance.unlock()

	identity := s.Identity()
	identity.FormatLevel = max(identity.FormatLevel, level)
	if err := s.writeIdentity(identity); err != nil {
		return err
	}

	// A log may hold state that the old level had no place for, and may never change again.
	for _, l := range s.unsortedLogs() {
		if s.checkpoint.Record(l.serial) != nil {
			l.markDirty()
		}
	}
	return nil
}

// writeIdentity needs Store.maintenance.
func (s *Store) writeIdentity(identity manifest.Identity) error {
	if err := s.replaceFile(s.path(manifest.IdentityFile), identity.Encode()); err != nil {
		return err
	}
	s.setIdentity(identity)
	return nil
}

func (s *Store) setIdentity(identity manifest.Identity) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.identity = identity
	s.formatLevel.Store(int32(identity.FormatLevel))
}

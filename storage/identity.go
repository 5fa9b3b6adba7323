package storage

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	identityFile   = "klamm.meta"
	checkpointFile = "checkpoint"
	cleanFile      = "clean-stop"
	failureFile    = "disk-failed"
	metadataFile   = "partition.metadata"

	// Every format version starts its identity file with this line.
	versionLine    = "format.version=%d\n"
	identityFormat = versionLine + "cluster.id=%q\nnode.id=%d\ndirectory.id=%s\n"
	metadataFormat = "version: 0\ntopic_id: %s\n"
)

func formatUUID(id [16]byte) string { return base64.RawURLEncoding.EncodeToString(id[:]) }

func parseUUID(text string) (id [16]byte, ok bool) {
	raw, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(raw) != len(id) {
		return id, false
	}
	return [16]byte(raw), true
}

func (id Identity) encode() []byte {
	text := fmt.Appendf(nil, identityFormat, id.FormatLevel, id.ClusterID, id.NodeID, formatUUID(id.DirectoryID))
	return fmt.Appendf(text, "checksum=%08x\n", checksum(0, text))
}

func parseIdentity(data []byte) (id Identity, err error) {
	var directory string
	if _, err := fmt.Sscanf(string(data), versionLine, &id.FormatLevel); err == nil && !id.FormatLevel.Known() {
		return id, fmt.Errorf("it has format version %d, and this program knows only versions %d to %d",
			id.FormatLevel, format.Oldest, format.Newest)
	}
	_, err = fmt.Sscanf(string(data), identityFormat, &id.FormatLevel, &id.ClusterID, &id.NodeID, &directory)
	id.DirectoryID, _ = parseUUID(directory)
	if err != nil || string(id.encode()) != string(data) {
		return id, fmt.Errorf("%s is damaged", identityFile)
	}
	return id, nil
}

// loadIdentity checks whose directory this is, and formats one that is new.
func (s *Store) loadIdentity(nodeID int32, entries []vfs.Entry) (formatted bool, err error) {
	data, err := vfs.ReadFile(s.fs, s.path(identityFile))
	if errors.Is(err, fs.ErrNotExist) {
		return true, s.format(nodeID, entries)
	}
	if err == nil {
		s.identity, err = parseIdentity(data)
		s.formatLevel.Store(int32(s.identity.FormatLevel))
	}
	if err == nil && s.identity.NodeID != nodeID {
		err = fmt.Errorf("it belongs to node %d, and this is node %d", s.identity.NodeID, nodeID)
	}
	return false, err
}

func (s *Store) format(nodeID int32, entries []vfs.Entry) error {
	for _, e := range entries {
		if e.Name == "meta.properties" || e.Name == "__cluster_metadata-0" {
			return fmt.Errorf("it holds Apache Kafka's data (%s), which Klamm cannot take over; use an empty directory, and see docs/migration.md for copying the topics", e.Name)
		}
	}
	for _, e := range entries {
		if _, ok := parseLogName(e.Name); ok && e.Dir {
			return fmt.Errorf("it holds the partition directory %q but no %s; use an empty directory", e.Name, identityFile)
		}
	}
	// The node may be joining a cluster at any level, and is raised to that once it hears of it.
	s.identity.NodeID, s.identity.FormatLevel = nodeID, format.Oldest
	s.formatLevel.Store(int32(format.Oldest))
	rand.Read(s.identity.DirectoryID[:])
	// The identity's rename comes last, so a crash leaves a directory that is still new.
	empty, temp := s.checkpoint.nextFrame(nil), s.path(identityFile+vfs.TempSuffix)
	if err := errors.Join(vfs.WriteFile(s.fs, s.checkpoint.path, empty), vfs.WriteFile(s.fs, temp, s.identity.encode())); err != nil {
		return diskError(err)
	}
	s.checkpoint.size = int64(len(empty))
	paths := []string{s.checkpoint.path, temp, s.dir}
	if err := s.fs.Sync(append(paths, s.newParents...)...); err != nil {
		return err
	}
	if err := s.fs.Rename(temp, s.path(identityFile)); err != nil {
		return err
	}
	return s.fs.Sync(s.dir)
}

// parentsToSync lists the directories that gain an entry when dir is made.
func parentsToSync(fsys vfs.FS, dir string) (parents []string) {
	for parent := filepath.Dir(dir); parent != dir; dir, parent = parent, filepath.Dir(parent) {
		if _, err := fsys.Size(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		parents = append(parents, parent)
	}
	return parents
}

// Identity says whose data the directory holds.
func (s *Store) Identity() Identity {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.identity
}

// SetClusterID durably records the cluster that the directory belongs to. It cannot be changed.
func (s *Store) SetClusterID(clusterID string) error {
	s.upkeep.lock()
	defer s.upkeep.unlock()
	id := s.Identity()
	if id.ClusterID == clusterID {
		return nil
	}
	if id.ClusterID != "" {
		return fmt.Errorf("data directory %s belongs to cluster %q, not %q", s.dir, id.ClusterID, clusterID)
	}
	id.ClusterID = clusterID
	return s.writeIdentity(id)
}

// FormatLevel returns the highest level that may be written to the directory.
func (s *Store) FormatLevel() format.Level { return format.Level(s.formatLevel.Load()) }

// RaiseFormatLevel durably marks the directory as holding data of a level, after which earlier releases refuse it.
func (s *Store) RaiseFormatLevel(level format.Level) error {
	if level <= s.FormatLevel() {
		return nil
	}
	s.upkeep.lock()
	defer s.upkeep.unlock()
	id := s.Identity()
	id.FormatLevel = max(id.FormatLevel, level)
	if err := s.writeIdentity(id); err != nil {
		return err
	}
	// A log may hold state that the old level had no place for, and may never change again.
	for _, l := range s.allLogs() {
		if s.checkpoint.records[l.serial] != nil {
			l.markDirty()
		}
	}
	return nil
}

// writeIdentity needs Store.upkeep.
func (s *Store) writeIdentity(id Identity) error {
	if err := s.replaceFile(s.path(identityFile), id.encode()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.identity = id
	s.formatLevel.Store(int32(id.FormatLevel))
	return nil
}

// parseLogName reads a partition directory's name. The topic ID is left zero.
func parseLogName(name string) (id ID, ok bool) {
	dash := strings.LastIndexByte(name, '-')
	partition, err := strconv.ParseUint(name[dash+1:], 10, 31)
	if dash < 1 || err != nil {
		return id, false
	}
	id = ID{Topic: name[:dash], Partition: int32(partition)}
	return id, id.String() == name
}

func encodeMetadata(topicID [16]byte) []byte {
	return fmt.Appendf(nil, metadataFormat, formatUUID(topicID))
}

func parseMetadata(data []byte) (topicID [16]byte, ok bool) {
	_, text, _ := strings.Cut(string(data), "topic_id: ")
	topicID, ok = parseUUID(strings.TrimSuffix(text, "\n"))
	return topicID, ok && string(encodeMetadata(topicID)) == string(data)
}

// encodeCleanMarker ties the marker to the checkpoint's length, so that a
// checkpoint that has lost its end does not pass for a clean stop.
func encodeCleanMarker(brokerEpoch, checkpointSize int64) []byte {
	var e encoder
	e.ints(brokerEpoch, checkpointSize)
	return frame(e)
}

// decodeCleanMarker returns -1 for both if the marker is damaged.
func decodeCleanMarker(data []byte) (brokerEpoch, checkpointSize int64) {
	payload, _, err := unframe(data)
	d := decoder{rest: payload}
	d.ints(&brokerEpoch, &checkpointSize)
	if err != nil || d.finish() != nil {
		return -1, -1
	}
	return brokerEpoch, checkpointSize
}

func parseCleanMarker(data []byte, checkpointSize int64) (brokerEpoch int64) {
	brokerEpoch, size := decodeCleanMarker(data)
	if size != checkpointSize {
		return -1
	}
	return brokerEpoch
}

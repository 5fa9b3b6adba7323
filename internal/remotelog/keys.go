package remotelog

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The kinds of object in a partition's directory.
const (
	logSuffix      = ".log"
	manifestSuffix = ".manifest"
	pageSuffix     = ".page"
)

// Bucket is the part of a store that belongs to the clusters with one ID.
type Bucket struct {
	Store objectstore.Store
	root  string
}

// Root returns the directory that has one for each cluster. Unless it is empty, it ends in a slash.
func Root(prefix string) string { return strings.TrimPrefix(strings.Trim(prefix, "/")+"/", "/") }

// NewBucket returns a cluster's part of the store.
func NewBucket(store objectstore.Store, prefix, clusterID string) Bucket {
	return Bucket{Store: store, root: Root(prefix) + clusterID + "/"}
}

// Dir is a partition's directory.
type Dir struct {
	store objectstore.Store
	path  string
}

// Dir returns the directory of a partition of the topic whose image.Topic.Home is home.
func (b Bucket) Dir(home [16]byte, partition int32) Dir {
	return Dir{b.Store, fmt.Sprintf("%s%s/%d/", b.root, base64.RawURLEncoding.EncodeToString(home[:]), partition)}
}

// fileName pads the numbers, so that a listing is in the order of writing.
func fileName(name image.ObjectName, suffix string) string {
	return fmt.Sprintf("%012d-%d-%016x%s", name.Sequence, name.Epoch, name.Random, suffix)
}

// parseFileName reports false for a name that this package does not make.
func parseFileName(file string) (name image.ObjectName, ok bool) {
	suffix := path.Ext(file)
	_, err := fmt.Sscanf(file, "%d-%d-%x.", &name.Sequence, &name.Epoch, &name.Random)
	isKnownKind := suffix == logSuffix || suffix == manifestSuffix || suffix == pageSuffix
	return name, err == nil && isKnownKind && fileName(name, suffix) == file
}

func (d Dir) key(name image.ObjectName, suffix string) string { return d.path + fileName(name, suffix) }

func put(ctx context.Context, store objectstore.Store, key string, data []byte) error {
	return store.Put(ctx, key, bytes.NewReader(data), int64(len(data)))
}

func (b Bucket) snapshotDir() string { return b.root + "metadata/" }

func (b Bucket) snapshotKey(name image.SnapshotName) string {
	return fmt.Sprintf("%s%012d-%016x", b.snapshotDir(), name.Number, name.Random)
}

// ListSnapshots returns the names of the snapshots of the metadata, from the oldest on.
func (b Bucket) ListSnapshots(ctx context.Context) ([]image.SnapshotName, error) {
	names, _, err := b.ListMetadata(ctx)
	return names, err
}

// lostMark is the file with which a cluster that has lost the bucket tells the one that holds it. It always has the same bytes.
const lostMark = "lost"

// MarkLost says that a cluster which has lost the bucket still reads it.
func (b Bucket) MarkLost(ctx context.Context) error {
	return put(ctx, b.Store, b.snapshotDir()+lostMark, []byte(lostMark))
}

// DeleteLostMark reverses MarkLost.
func (b Bucket) DeleteLostMark(ctx context.Context) error {
	return b.Store.Delete(ctx, b.snapshotDir()+lostMark)
}

// ListMetadata is ListSnapshots, and also reports whether the mark of MarkLost is there.
func (b Bucket) ListMetadata(ctx context.Context) (names []image.SnapshotName, marked bool, err error) {
	err = b.Store.List(ctx, b.snapshotDir(), func(file string) {
		marked = marked || file == lostMark
		var name image.SnapshotName
		if _, err := fmt.Sscanf(file, "%d-%x", &name.Number, &name.Random); err == nil && b.snapshotKey(name) == b.snapshotDir()+file {
			names = append(names, name)
		}
	})
	slices.SortFunc(names, image.SnapshotName.Compare)
	return names, marked, err
}

// ErrDamaged means that an object is not as it was written.
var ErrDamaged = errors.New("is damaged")

// IsLost reports whether err says that an object is missing or damaged, and not that the store has failed.
func IsLost(err error) bool {
	return errors.Is(err, ErrDamaged) || errors.Is(err, objectstore.ErrNotFound)
}

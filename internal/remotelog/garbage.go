package remotelog

import (
	"context"
	"fmt"

	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Term tells apart the objects that were written under different claims of a bucket. It is the top of each name's random part.
type Term uint16

const termShift = 48

// TermOf returns the term in which a cluster writes. Claims are at least ClaimLeap apart, so each has another.
func TermOf(bucket *image.Bucket) Term { return Term(bucket.Claim / ClaimLeap) }

// mayDelete reports whether no other cluster can need an object.
func mayDelete(bucket *image.Bucket, name image.ObjectName) bool {
	return !bucket.Shared || Term(name.Random>>termShift) == TermOf(bucket)
}

// Sweep deletes the objects that neither oldest nor any later pointer leads to. Oldest, which may be nil, is the partition's
// pointer in the oldest snapshot that is kept, and leaderEpoch the partition's epoch there.
//
// An object is first listed by the pointer whose sequence it bears, in the epoch that it bears. If either had passed by the time of
// the snapshot, the object was then listed already or never will be. And one that has left the list never returns. So this one
// snapshot decides for all that are kept, and the answer stays right however long the sweep takes.
//
// In a shared bucket, it leaves the objects of other terms.
func (d Dir) Sweep(ctx context.Context, bucket *image.Bucket, oldest *image.RemotePointer, leaderEpoch int32) error {
	needed, err := d.Files(ctx, oldest)
	if err != nil {
		return err
	}
	return d.deleteIf(ctx, func(file string, name image.ObjectName) bool {
		isSettled := oldest != nil && name.Sequence <= oldest.Sequence || name.Epoch < leaderEpoch
		return isSettled && !needed[file] && mayDelete(bucket, name)
	})
}

// Purge deletes all objects of a deleted topic's partition, and reports whether it has left some, because the bucket is shared.
func (d Dir) Purge(ctx context.Context, bucket *image.Bucket) (leftSome bool, err error) {
	err = d.deleteIf(ctx, func(_ string, name image.ObjectName) bool {
		leftSome = leftSome || !mayDelete(bucket, name)
		return mayDelete(bucket, name)
	})
	return leftSome, err
}

// CheckWhole returns an error for which IsLost holds if the pointer, which may be nil, leads to an object that does not exist.
func (d Dir) CheckWhole(ctx context.Context, pointer *image.RemotePointer) error {
	missing, err := d.Files(ctx, pointer)
	if err != nil || len(missing) == 0 {
		return err
	}
	if err := d.store.List(ctx, d.path, func(file string) { delete(missing, file) }); err != nil {
		return err
	}
	for file := range missing {
		return fmt.Errorf("%s: %w", d.path+file, objectstore.ErrNotFound)
	}
	return nil
}

// deleteIf leaves alone whatever this package has not named.
func (d Dir) deleteIf(ctx context.Context, isGarbage func(file string, name image.ObjectName) bool) error {
	var garbage []string
	err := d.store.List(ctx, d.path, func(file string) {
		if name, ok := parseFileName(file); ok && isGarbage(file, name) {
			garbage = append(garbage, file)
		}
	})
	for i := 0; i < len(garbage) && err == nil; i++ {
		err = d.store.Delete(ctx, d.path+garbage[i])
	}
	return err
}

// Path returns what comes before a file's name in its key.
func (d Dir) Path() string { return d.path }

// Files returns the names of the objects that a pointer, which may be nil, leads to. It does not use a Reader's cache, which a
// sweep of every partition would only flush.
func (d Dir) Files(ctx context.Context, pointer *image.RemotePointer) (map[string]bool, error) {
	files := map[string]bool{}
	if !pointer.HasRecords() {
		return files, nil
	}
	var m Manifest
	if _, err := load(ctx, d.store, d.key(pointer.Manifest, manifestSuffix), 0, objectstore.Whole, m.fields); err != nil {
		return nil, err
	}
	files[fileName(pointer.Manifest, manifestSuffix)] = true
	loadPage := func(entry Entry) (p page, err error) {
		files[fileName(entry.Name, pageSuffix)] = true
		_, err = load(ctx, d.store, d.key(entry.Name, pageSuffix), 0, objectstore.Whole, p.fields)
		return p, err
	}
	for entry, err := range m.objects(pointer.Start, loadPage, nil) {
		if err != nil {
			return nil, err
		}
		files[fileName(entry.Name, logSuffix)] = true
	}
	return files, nil
}

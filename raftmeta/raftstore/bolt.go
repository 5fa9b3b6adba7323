package raftstore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	boltFile = "raft.db"
	// The file is rewritten once free pages take up more than half of it, and at least minFreeToShrink bytes.
	minFreeToShrink = 4 << 20
	// rewriteTxBytes bounds the memory that a rewrite takes.
	rewriteTxBytes = 8 << 20
)

// boltStore keeps Raft's log and votes in raft.db, laid out as by hashicorp/raft-boltdb. It adds a seal, a checksum for
// each entry and a mark outside the file, all of which that library ignores.
type boltStore struct {
	dir     string
	log     zerolog.Logger
	db      atomic.Pointer[bbolt.DB] // It is replaced when the file is rewritten.
	mark    *recordFile              // It is nil if the store is read-only.
	writing chan struct{}            // It is held for each write, and for a rewrite.
}

// openBolt opens a bolt file, and reports one that bolt rejects as damaged.
func openBolt(path string, options bbolt.Options) (db *bbolt.DB, err error) {
	options.Timeout = time.Second // Without one, a second process would wait for the file's lock for ever.
	err = catchDamage(func() error {
		db, err = bbolt.Open(path, 0o600, &options)
		return err
	})
	// Bolt gives these errors only if neither of its two meta pages is usable. If one is, it opens that one in silence, which
	// is what the write mark is there to notice.
	if errors.Is(err, bolterrors.ErrInvalid) || errors.Is(err, bolterrors.ErrChecksum) || errors.Is(err, bolterrors.ErrVersionMismatch) {
		return nil, Damagef("%s: %v", boltFile, err)
	}
	return db, err
}

// readBoltStore opens the file for reading. It checks only that reading will come to an end.
func readBoltStore(dir string) (*boltStore, error) {
	path := filepath.Join(dir, boltFile)
	if info, err := os.Stat(path); err == nil && info.Size() < 2*minPageSize {
		return nil, errCutShort() // It lacks one of the two meta pages with which every bolt file begins.
	}
	db, err := openBolt(path, bbolt.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	b := &boltStore{dir: dir, writing: make(chan struct{}, 1)}
	b.db.Store(db)
	if err := b.view(checkPages); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return b, nil
}

// verify fails if the file is not what was last written.
func (b *boltStore) verify(mark writeMark) error {
	return b.view(func(tx *bbolt.Tx) error {
		s, err := verifySeal(tx)
		if err != nil {
			return err
		}
		return mark.check(markOf(tx, s))
	})
}

// markOf returns the mark that matches the file as the transaction sees it.
func markOf(tx *bbolt.Tx, s seal) writeMark {
	mark := writeMark{writes: s.writes}
	if values := tx.Bucket([]byte(valuesBucket)); values != nil {
		mark.identity = string(values.Get([]byte(KeyIdentity)))
	}
	return mark
}

// openBoltStore checks the file and then rewrites it. That gives its free pages back, and leaves behind any damage to
// what no checksum covers, such as the list of those pages.
func openBoltStore(dir string, log zerolog.Logger) (*boltStore, error) {
	mark, err := readMark(dir)
	if errors.Is(err, errBadRecord) {
		log.Warn().Str("file", markPath(dir)).Msg("the file is damaged, so this start cannot tell whether the metadata has gone back")
	} else if err != nil {
		return nil, err
	}

	b, err := readBoltStore(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist) && mark.writes > 0:
		return nil, Damagef("%s is missing", boltFile)
	case errors.Is(err, fs.ErrNotExist):
		return createBoltStore(dir, log, 0, nil)
	case err != nil:
		return nil, err
	}

	b.log = log
	// Nothing is written before the check has passed, so a refused start cannot make the files acceptable.
	err = b.verify(mark)
	if err == nil {
		err = b.openForWriting()
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// openForWriting turns a store that was opened for reading into one that takes writes.
func (b *boltStore) openForWriting() error {
	if err := b.shrink(); err != nil {
		return err
	}
	if old := b.db.Load(); old.IsReadOnly() {
		// There was no room for a copy. A node with a full disk must still start, so it writes to the old file.
		if err := old.Close(); err != nil {
			return err
		}
		db, err := openBolt(filepath.Join(b.dir, boltFile), bbolt.Options{})
		if err != nil {
			return err
		}
		b.db.Store(db)
	}
	return b.openMark()
}

func (b *boltStore) openMark() (err error) {
	b.mark, err = openRecordFile(markPath(b.dir))
	return err
}

// createBoltStore replaces raft.db by a file that holds only the given values, and counts its writes on from a number.
func createBoltStore(dir string, log zerolog.Logger, writes uint64, values map[string][]byte) (*boltStore, error) {
	b := &boltStore{dir: dir, log: log, writing: make(chan struct{}, 1)}
	db, err := b.buildAndRename(func(db *bbolt.DB) error {
		return db.Update(func(tx *bbolt.Tx) error {
			sealed := &sealedTx{Tx: tx, seal: seal{writes: writes}}
			err := storeSeal(tx, sealed.seal) // This first call makes the buckets.
			for key, value := range values {
				err = errors.Join(err, sealed.put(valuesBucket, []byte(key), value))
			}
			return errors.Join(err, storeSeal(tx, sealed.seal))
		})
	})
	if err != nil {
		return nil, err
	}

	// The directory may be new as well, so its parent is synced too.
	b.db.Store(db)
	if err := errors.Join(syncDir(dir), syncDir(filepath.Dir(dir)), b.openMark()); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// buildAndRename fills a file under another name and renames it to raft.db, because bolt cannot open one whose first write was
// torn. The caller syncs the directory. After an error raft.db is as it was.
func (b *boltStore) buildAndRename(fill func(*bbolt.DB) error) (*bbolt.DB, error) {
	path := filepath.Join(b.dir, boltFile)
	temporary := path + ".new"
	if err := os.RemoveAll(temporary); err != nil {
		return nil, err
	}
	db, err := openBolt(temporary, bbolt.Options{NoSync: true, NoGrowSync: true})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(temporary))
	}

	err = fill(db)
	if err == nil {
		err = db.Sync()
	}
	if err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close(), os.RemoveAll(temporary))
	}

	// One sync was enough for the copy, but from now on every transaction needs its own.
	db.NoSync = false
	db.NoGrowSync = false
	return db, nil
}

// shrink replaces the file by a copy without free pages. If no copy can be written, the old file stays in use.
func (b *boltStore) shrink() error {
	old := b.db.Load()
	db, err := b.buildAndRename(func(db *bbolt.DB) error {
		// The copy gets a new seal, so the original is checked first. Otherwise the rewrite would vouch for any damage.
		var verified seal
		err := b.view(func(tx *bbolt.Tx) (err error) {
			verified, err = verifySeal(tx)
			return err
		})
		if err != nil {
			return err
		}
		if err := catchDamage(func() error { return bbolt.Compact(db, old, rewriteTxBytes) }); err != nil {
			return err
		}
		return db.Update(func(tx *bbolt.Tx) error { return storeSeal(tx, verified) })
	})
	if errors.Is(err, ErrDamaged) {
		return err
	}
	if err != nil {
		b.log.Warn().Err(err).Msg("could not rewrite " + boltFile + " without its free pages")
		return nil
	}

	b.db.Store(db)
	return errors.Join(syncDir(b.dir), old.Close())
}

// Close closes the files.
func (b *boltStore) Close() error {
	err := b.db.Load().Close()
	if b.mark != nil {
		err = errors.Join(err, b.mark.Close())
	}
	return err
}

// view runs a read-only transaction. It starts again if a rewrite has closed the file under it.
func (b *boltStore) view(read func(*bbolt.Tx) error) error {
	for {
		db := b.db.Load()
		err := catchDamage(func() error { return db.View(read) })
		replaced := errors.Is(err, bolterrors.ErrDatabaseNotOpen) && db != b.db.Load()
		if !replaced {
			return err
		}
	}
}

// update runs and seals one transaction. It moves the mark only afterwards, so the mark is never ahead of a sound file.
func (b *boltStore) update(change func(*sealedTx) error) error {
	b.writing <- struct{}{}
	defer func() { <-b.writing }()

	var mark writeMark
	err := b.db.Load().Update(func(tx *bbolt.Tx) error {
		next, err := readSeal(tx)
		if err == nil && next.txID != uint64(tx.ID()-1) {
			// An earlier release wrote last, and the start could not rewrite the file, so the digest is out of date.
			next.digest, err = digestOf(tx)
		}
		if err != nil {
			return err
		}

		next.writes++
		sealed := &sealedTx{Tx: tx, seal: next}
		if err := change(sealed); err != nil {
			return err
		}
		mark = markOf(tx, next)
		return storeSeal(tx, sealed.seal)
	})
	if err != nil {
		return err
	}
	return b.mark.write(mark.encode())
}

// maybeShrink rewrites the file if much of it is free, since bolt never gives space back by itself.
func (b *boltStore) maybeShrink() error {
	b.writing <- struct{}{}
	defer func() { <-b.writing }()
	var size int64
	err := b.view(func(tx *bbolt.Tx) error {
		size = tx.Size()
		return nil
	})
	free := int64(b.db.Load().Stats().FreeAlloc)
	if err != nil || free < max(minFreeToShrink, size/2) {
		return err
	}
	return b.shrink()
}

package raftstore

import (
	"encoding/binary"
	"os"
	"runtime"
	"runtime/debug"

	"go.etcd.io/bbolt"
)

// This is the layout of a bolt page, from bolt's internal/common/page.go. Numbers are in the machine's byte order.
const (
	minPageSize       = 4096
	pageHeaderSize    = 16
	pageFlagsAt       = 8
	pageCountAt       = 10
	pageOverflowAt    = 12 // It counts the further pages that a large node runs on into.
	branchPageFlag    = 1
	branchElementSize = 16
	branchChildAt     = 8
)

// checkPages makes sure that bolt can follow every page that is in use. It must come before any other read, because bolt
// trusts its file: a page past the end makes it fault, and a cycle makes a cursor run until memory is exhausted.
func checkPages(tx *bbolt.Tx) error {
	file, err := os.Open(tx.DB().Path())
	if err != nil {
		return err
	}
	defer file.Close()

	// The root bucket lists the others, so it has to be sound before they can be found.
	if err := checkIsTree(tx, file, uint64(tx.Cursor().Bucket().Root())); err != nil {
		return err
	}
	return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error { return checkIsTree(tx, file, uint64(bucket.Root())) })
}

// checkIsTree fails if a page below root is reached twice, or is not wholly in the file. Bolt does not show a page's
// children, so they are read from the file.
func checkIsTree(tx *bbolt.Tx, file *os.File, root uint64) error {
	if root == 0 {
		return nil // A small bucket is stored inline, and has no page.
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	page := make([]byte, tx.DB().Info().PageSize)
	pagesAllocated := uint64(tx.Size()) / uint64(len(page))
	pagesInFile := uint64(info.Size()) / uint64(len(page))

	seen := map[uint64]bool{}
	for pending := []uint64{root}; len(pending) > 0; pending = pending[1:] {
		id := pending[0]
		if seen[id] || id >= pagesAllocated {
			return Damagef("the pages of %s do not form a tree", boltFile)
		}
		seen[id] = true

		if id >= pagesInFile {
			return errCutShort()
		}
		if _, err := file.ReadAt(page, int64(id)*int64(len(page))); err != nil {
			return err
		}
		if id+uint64(binary.NativeEndian.Uint32(page[pageOverflowAt:])) >= pagesInFile {
			return errCutShort()
		}
		pending = append(pending, childrenOf(page)...)
	}
	return nil
}

// childrenOf returns the pages that a branch page points to. A leaf has none.
func childrenOf(page []byte) (children []uint64) {
	if binary.NativeEndian.Uint16(page[pageFlagsAt:])&branchPageFlag == 0 {
		return nil
	}
	count := min(int(binary.NativeEndian.Uint16(page[pageCountAt:])), (len(page)-pageHeaderSize)/branchElementSize)
	for i := range count {
		children = append(children, binary.NativeEndian.Uint64(page[pageHeaderSize+i*branchElementSize+branchChildAt:]))
	}
	return children
}

func errCutShort() error { return Damagef("%s is cut short", boltFile) }

// catchDamage turns a panic into an error. Bolt maps its file and trusts it, so a bad one makes it panic or fault.
func catchDamage(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case runtime.Error: // Its own text, such as that of a nil pointer, would read like a bug in the broker.
			err = Damagef("a page of %s is missing or malformed", boltFile)
		default:
			err = Damagef("%v", cause)
		}
	}()
	return read()
}

package storage

import (
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// Nothing in the checkpoint itself shows that it is an old copy, or that its last frame was once whole. So frames are
// numbered, and an empty file beside it is renamed after the number once a frame is synced. The name is never synced for
// its own sake: it may fall behind, but cannot get ahead.
const numberPrefix = checkpointFile + ".frame."

func numberName(number int64) string { return numberPrefix + strconv.FormatInt(number, 10) }

// frameNumbersIn returns the numbers that a data directory's files name.
func frameNumbersIn(entries []vfs.Entry) (numbers []int64) {
	for _, e := range entries {
		number, err := strconv.ParseInt(strings.TrimPrefix(e.Name, numberPrefix), 10, 64)
		if err == nil && number > 0 && e.Name == numberName(number) {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// wentBack reports whether the checkpoint ends before a frame that was synced, or before the length that it had at a clean
// stop. Only the second can tell for one that the first release wrote, since that has no numbers.
func (c *checkpoint) wentBack(entries []vfs.Entry, cleanMarker []byte) bool {
	_, sizeAtStop := decodeCleanMarker(cleanMarker)
	synced := slices.Max(append(frameNumbersIn(entries), 0))
	return c.number > 0 && c.number < synced || c.size < sizeAtStop
}

// loadFrameNumber keeps the highest of the names. A file that was put back from a copy leaves several.
func (r *recovery) loadFrameNumber(entries []vfs.Entry) error {
	c := &r.checkpoint
	for _, number := range frameNumbersIn(entries) {
		if c.named > 0 {
			if err := r.fs.RemoveAll(r.path(numberName(min(number, c.named)))); err != nil {
				return err
			}
		}
		c.named = max(c.named, number)
	}
	return nil
}

// noteSyncedFrame may fail without harm, since the next frame tries again.
func (s *Store) noteSyncedFrame() {
	c := &s.checkpoint
	path := s.path(numberName(c.number))
	err := s.fs.Rename(s.path(numberName(c.named)), path)
	if errors.Is(err, fs.ErrNotExist) {
		err = vfs.WriteFile(s.fs, path, nil)
	}
	if err == nil {
		c.named = c.number
	}
	s.warn(err, "cannot note the checkpoint's last frame")
}

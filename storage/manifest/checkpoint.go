package manifest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/internal/codec"
	"github.com/klamm-mq/klamm/storage/frame"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// RewriteSlack is how far the checkpoint may outgrow three times its live records before it is due to be rewritten.
const RewriteSlack = 256 << 10

// Records holds encoded LogStates, by the serial numbers of their logs. A serial is random and never negative. A log gets a
// new one whenever its directory is replaced. Among changes, an empty record means that the log is to be forgotten.
type Records map[int64][]byte

// Checkpoint is the content of CheckpointFile, a journal of the state of every log. One file serves all logs, so that a
// flush of thousands of them costs one more sync.
//
// Each write appends one frame, with the records that have changed, and is synced before the next. So the changes of one
// write take effect together, and only the last frame can be torn. The zero value stands for a file that does not exist.
type Checkpoint struct {
	records   Records
	liveBytes int64 // It is the total length of the records.
	size      int64 // It is the length of the file's whole frames.
	lastFrame int64 // It is the highest frame number so far. It is 0 if the first release wrote all frames.
}

// ParseCheckpoint reads the file's content. It stops without error at a torn last frame, and Size then shows where.
func ParseCheckpoint(data []byte) (*Checkpoint, error) {
	c := &Checkpoint{}
	for c.size == 0 || c.size < int64(len(data)) {
		payload, rest, err := frame.Decode(data[c.size:])

		// The first frame is put in place by a rename, and a frame that has another after it was synced. Neither can be torn.
		if err != nil && c.size > 0 && !frame.Contains(data[c.size+1:]) {
			break
		}
		if err == nil {
			err = c.applyFrame(payload)
		}
		if err != nil {
			return nil, fmt.Errorf("at byte %d: %w", c.size, err)
		}
		c.size = int64(len(data) - len(rest))
	}
	return c, nil
}

func (c *Checkpoint) applyFrame(payload []byte) error {
	reader := codec.NewReader(payload, frame.ErrMalformed)
	for len(reader.Bytes()) > 0 {
		var serial int64
		var record []byte
		entryFields(reader, &serial, &record)

		c.lastFrame = max(c.lastFrame, -serial)
		c.set(serial, slices.Clone(record)) // A copy does not keep the whole file in memory.
	}
	return reader.Err()
}

func entryFields(c *codec.Codec, serial *int64, record *[]byte) {
	c.Int64s(serial)
	c.Nested(record)
}

func (c *Checkpoint) set(serial int64, record []byte) {
	c.liveBytes += int64(len(record) - len(c.records[serial]))
	if len(record) == 0 {
		delete(c.records, serial)
		return
	}
	if c.records == nil {
		c.records = Records{}
	}
	c.records[serial] = record
}

// Size returns the length of the file's whole frames, which is where the next one goes. It is 0 if there is no file.
func (c *Checkpoint) Size() int64 { return c.size }

// Record returns a log's record, or nil.
func (c *Checkpoint) Record(serial int64) []byte { return c.records[serial] }

// Records returns a copy of the map of all records.
func (c *Checkpoint) Records() Records { return maps.Clone(c.records) }

// NeedsRewrite reports whether most of the file consists of records that later ones have replaced.
func (c *Checkpoint) NeedsRewrite() bool { return c.size > 3*c.liveBytes+RewriteSlack }

// NextFrame returns a frame that holds records. It uses up a frame number, whether or not the frame is written.
func (c *Checkpoint) NextFrame(records Records) []byte {
	c.lastFrame++
	writer := codec.NewWriter(nil)

	// The frame's number goes first, negated, as the serial of an empty record. The first release takes that for a log to
	// forget, and no log has such a serial.
	entryFields(writer, new(-c.lastFrame), new([]byte))
	for _, serial := range slices.Sorted(maps.Keys(records)) {
		record := records[serial]
		entryFields(writer, &serial, &record)
	}
	return frame.Encode(writer.Bytes())
}

// Written notes that a frame with these records is durable, and that the file now has the given size.
func (c *Checkpoint) Written(records Records, size int64) {
	for serial, record := range records {
		c.set(serial, record)
	}
	c.size = size
}

// Nothing in the checkpoint itself shows that it is an old copy, or that a bad last frame was once whole. So its frames are
// numbered, and once a frame is synced, an empty file beside it is renamed after the number. That name is never synced for
// its own sake. It may fall behind, but cannot get ahead.

// FrameFile returns the name of the file that says that the frame with this number is synced.
func FrameFile(number int64) string { return FrameFilePrefix + strconv.FormatInt(number, 10) }

// FrameNumbers returns the numbers of the frame files in a data directory, in rising order. There is more than one if an
// old copy was put back.
func FrameNumbers(listing []vfs.Entry) []int64 {
	var numbers []int64
	for _, entry := range listing {
		number, err := strconv.ParseInt(strings.TrimPrefix(entry.Name, FrameFilePrefix), 10, 64)
		if err == nil && number > 0 && entry.Name == FrameFile(number) {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// LastFrame returns the number of the newest frame.
func (c *Checkpoint) LastFrame() int64 { return c.lastFrame }

// NumberFramesAbove makes sure that later frames have higher numbers than this one.
func (c *Checkpoint) NumberFramesAbove(number int64) { c.lastFrame = max(c.lastFrame, number) }

// WentBack reports whether the checkpoint ends before a frame that was synced, or before the size that it had at a clean
// stop. A file without numbers may have been rewritten by the first release after a roll back, so only its size counts.
func (c *Checkpoint) WentBack(listing []vfs.Entry, stop CleanStop) bool {
	synced := slices.Max(append(FrameNumbers(listing), 0))
	lacksSyncedFrame := c.lastFrame > 0 && c.lastFrame < synced
	return lacksSyncedFrame || c.size < stop.CheckpointSize
}

// CheckpointError tells the operator that the checkpoint at path cannot be read, and what to do.
func CheckpointError(path string, cause error) error {
	if errors.Is(cause, ErrUnknownSection) {
		return fmt.Errorf("%s: %w", path, cause)
	}
	return fmt.Errorf("%s is damaged (%w); remove it to have it rebuilt from the logs", path, cause)
}

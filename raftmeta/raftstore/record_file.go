package raftstore

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
)

// recordHeaderSize is that of the payload's length and its CRC-32C, which come before the payload.
const recordHeaderSize = 8

var errBadRecord = errors.New("its checksum is wrong")

// recordFile holds one small record, which is overwritten in place and synced only by Close. A killed process leaves
// the last one written. A power cut may leave an earlier one, or one that fails its checksum.
type recordFile struct{ file *os.File }

func openRecordFile(path string) (*recordFile, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	return &recordFile{file}, nil
}

func (r *recordFile) write(payload []byte) error {
	_, err := r.file.WriteAt(encodeRecord(payload), 0)
	return err
}

func (r *recordFile) Close() error {
	return errors.Join(r.file.Sync(), r.file.Close(), syncDir(filepath.Dir(r.file.Name())))
}

// readRecordFile returns the file's record, or nil if none was ever written.
func readRecordFile(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	empty := err == nil && len(data) == 0
	if empty || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return decodeRecord(data)
}

func crc32c(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

func encodeRecord(payload []byte) []byte {
	header := binary.BigEndian.AppendUint32(nil, uint32(len(payload)))
	return append(binary.BigEndian.AppendUint32(header, crc32c(payload)), payload...)
}

// decodeRecord ignores what follows the record, which is left from a longer one.
func decodeRecord(data []byte) ([]byte, error) {
	if len(data) < recordHeaderSize {
		return nil, errBadRecord
	}
	size := binary.BigEndian.Uint32(data)
	if int64(size) > int64(len(data)-recordHeaderSize) {
		return nil, errBadRecord
	}
	payload := data[recordHeaderSize:][:size]
	if crc32c(payload) != binary.BigEndian.Uint32(data[4:]) {
		return nil, errBadRecord
	}
	return payload, nil
}

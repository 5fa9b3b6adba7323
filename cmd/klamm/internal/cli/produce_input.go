package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/admin/recordjson"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/internal/textfile"
)

// maxInputBytes bounds one record as it is read.
const maxInputBytes = 64 << 20

// These are the byte-order marks that decode has to tell apart. UTF-8's is EF BB BF, so no mark begins with a byte below lowestMarkByte.
const (
	utf16LEMark    = "\xFF\xFE"
	utf16BEMark    = "\xFE\xFF"
	utf32LEMark    = "\xFF\xFE\x00\x00"
	lowestMarkByte = 0xEF
)

func (f produceFlags) splitsAtLineEnds() bool { return f.delimiter == "" && !f.whole }

// eachRecord turns the input into records. It stops at the first one that it cannot read or that check refuses, or when yield
// returns false.
func (f produceFlags) eachRecord(in io.Reader, isJSON bool, check func(*kgo.Record) error, yield func(*kgo.Record) bool) error {
	in, err := f.decode(in, isJSON)
	if err != nil {
		return err
	}
	scanner := bufio.NewScanner(in)
	scanner.Buffer(make([]byte, 64<<10), maxInputBytes)
	scanner.Split(f.splitter())

	number := 1
	for ; scanner.Scan(); number++ {
		if f.skipsLine(scanner.Bytes(), isJSON) {
			continue
		}
		// The scanner reuses its buffer, and kgo keeps a record until it is acknowledged.
		r, err := f.toRecord(bytes.Clone(scanner.Bytes()), isJSON)
		if err == nil {
			err = check(r)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		if !yield(r) {
			return nil
		}
	}

	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %s", number, byteSize(maxInputBytes))
	}
	return scanner.Err()
}

// decode drops a byte-order mark and converts from UTF-16, unless the input is to be taken as bytes.
func (f produceFlags) decode(in io.Reader, isJSON bool) (io.Reader, error) {
	likelyBinary := f.whole || strings.Contains(f.delimiter, "\x00")
	isText := isJSON || f.schemas.subjects[schema.Value] != "" || !likelyBinary
	if f.hasText {
		isText = f.text
	}

	// The decoder waits for three bytes, which would hold back a short first line. So it gets only what may start with a mark.
	buffered := bufio.NewReader(in)
	first, err := buffered.Peek(1)
	switch {
	case errors.Is(err, io.EOF):
		return strings.NewReader(""), nil // A terminal would wait for more if it were read again.
	case err != nil:
		return nil, err
	case !isText || first[0] < lowestMarkByte:
		return buffered, nil
	}

	mark, _ := buffered.Peek(len(utf16LEMark)) // Input that ends here has no mark.
	isUTF16 := string(mark) == utf16LEMark || string(mark) == utf16BEMark
	mayBeBinary := f.delimiter != "" && !isJSON && !f.hasText
	if isUTF16 && mayBeBinary {
		return nil, errors.New("the input starts like UTF-16 text, but may be binary; " +
			"add --text to send it as UTF-8, or --text=false to send its bytes")
	}
	// UTF-32's little-endian mark begins with UTF-16's, so the decoder would garble such text without an error.
	if isUTF16 && !f.hasText {
		if mark, _ := buffered.Peek(len(utf32LEMark)); string(mark) == utf32LEMark {
			return nil, errors.New("the input starts like UTF-32 text; save it as UTF-8, or add --text=false to send its bytes")
		}
	}
	return textfile.NewReader(buffered), nil
}

// splitter cuts the input at the delimiter, or at LF and CRLF if there is none. With --whole it does not cut at all.
func (f produceFlags) splitter() bufio.SplitFunc {
	delimiter := []byte(cmp.Or(f.delimiter, "\n"))
	// The scanner offers a long record again and again as it grows. This many of its bytes are known to start no delimiter.
	searched := 0
	// Text that has CRs but no LF at all was probably saved with the line ends of the old Mac OS, and is not one record.
	mayEndLinesInCR := f.splitsAtLineEnds() && (f.text || !f.hasText)

	return func(data []byte, atEOF bool) (advance int, token []byte, err error) {
		found := -1
		if !f.whole {
			found = bytes.Index(data[searched:], delimiter)
		}

		switch {
		case found >= 0:
			token = data[:searched+found]
			advance = len(token) + len(delimiter)
			searched = 0
			mayEndLinesInCR = false
		case atEOF && mayEndLinesInCR && bytes.ContainsRune(bytes.TrimSuffix(data, []byte("\r")), '\r'):
			return 0, nil, errors.New(`the input's lines end in CR alone; ` +
				`add --delimiter '\r' to split it there, or --whole to send it as it is`)
		case atEOF && (len(data) > 0 || f.whole):
			token, err = data, bufio.ErrFinalToken
		default:
			searched = max(0, len(data)-len(delimiter)+1)
		}

		if f.splitsAtLineEnds() {
			token = bytes.TrimSuffix(token, []byte("\r"))
		}
		return advance, token, err
	}
}

// skipsLine reports whether a line is blank and cannot be a record. Without keys, JSON or a schema, it is an empty record.
func (f produceFlags) skipsLine(line []byte, isJSON bool) bool {
	if len(bytes.TrimSpace(line)) > 0 {
		return false
	}
	needsValue := f.schemas.subjects[schema.Value] != "" && !f.tombstones
	return isJSON || needsValue || f.separator != "" && !bytes.Contains(line, []byte(f.separator))
}

func (f produceFlags) toRecord(input []byte, isJSON bool) (r *kgo.Record, err error) {
	var decoded recordjson.Decoded
	if isJSON {
		r, decoded, err = recordjson.ParseWithDecoded(input)
	} else {
		r, err = f.parse(input)
	}
	if err != nil {
		return nil, err
	}
	if f.tombstones && len(r.Value) == 0 {
		r.Value = nil
	}
	for _, e := range f.encoders {
		if err := e.encode(r, decoded); err != nil {
			return nil, err
		}
	}
	if r.Key == nil && decoded.KeyJSON != nil || r.Value == nil && decoded.ValueJSON != nil {
		// A null in its place would delete the key in a compacted topic.
		return nil, errors.New("value_json without a value needs --schema, and key_json without a key needs --key-schema")
	}
	return r, nil
}

func (f produceFlags) parse(input []byte) (*kgo.Record, error) {
	switch {
	case f.hasKey:
		return &kgo.Record{Key: []byte(f.key), Value: input}, nil
	case f.separator == "":
		return &kgo.Record{Value: input}, nil
	}

	key, value, ok := bytes.Cut(input, []byte(f.separator))
	if !ok {
		return nil, fmt.Errorf("it has no %q to end its key", f.separator)
	}
	return &kgo.Record{Key: key, Value: value}, nil
}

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

	"github.com/klamm-mq/klamm/internal/textfile"
)

// maxInputBytes bounds one record as it is read.
const maxInputBytes = 64 << 20

// eachRecord stops at the first input that it cannot read, or when yield says so.
func (f produceFlags) eachRecord(in io.Reader, isJSON bool, yield func(*kgo.Record) bool) error {
	in, err := f.decode(in, isJSON)
	if err != nil {
		return err
	}
	scanner := bufio.NewScanner(in)
	scanner.Buffer(make([]byte, 64<<10), maxInputBytes)
	scanner.Split(f.splitter())
	number := 1
	for ; scanner.Scan(); number++ {
		if f.isFiller(scanner.Bytes(), isJSON) {
			continue
		}
		r, err := f.parse(bytes.Clone(scanner.Bytes()), isJSON)
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		if f.tombstones && len(r.Value) == 0 {
			r.Value = nil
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
	isText := isJSON || !f.whole && !strings.Contains(f.delimiter, "\x00")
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
	case !isText || first[0] < 0xEF:
		return buffered, nil
	}
	mark, _ := buffered.Peek(2) // Input that ends here has no mark.
	isUTF16 := string(mark) == "\xFF\xFE" || string(mark) == "\xFE\xFF"
	if isUTF16 && f.delimiter != "" && !isJSON && !f.hasText {
		return nil, errors.New("the input starts like UTF-16 text, but may be binary; " +
			"add --text to send it as UTF-8, or --text=false to send its bytes")
	}
	// UTF-32's little-endian mark begins with UTF-16's, so the decoder would garble such text without an error.
	if isUTF16 && !f.hasText {
		if mark, _ := buffered.Peek(4); string(mark) == "\xFF\xFE\x00\x00" {
			return nil, errors.New("the input starts like UTF-32 text; save it as UTF-8, or add --text=false to send its bytes")
		}
	}
	return textfile.NewReader(buffered), nil
}

// splitter remembers how far it has looked, so that a long record is searched once.
func (f produceFlags) splitter() bufio.SplitFunc {
	delimiter, searched := []byte(cmp.Or(f.delimiter, "\n")), 0
	isFirstTextLine := f.delimiter == "" && !f.whole && (f.text || !f.hasText)
	return func(data []byte, atEOF bool) (advance int, token []byte, err error) {
		i := -1
		if !f.whole {
			i = bytes.Index(data[searched:], delimiter)
		}
		switch {
		case i >= 0:
			advance, token, searched = searched+i+len(delimiter), data[:searched+i], 0
			isFirstTextLine = false
		case atEOF && isFirstTextLine && bytes.ContainsRune(bytes.TrimSuffix(data, []byte("\r")), '\r'):
			return 0, nil, errors.New(`the input's lines end in CR alone; add --delimiter '\r' to split it there, or --whole to send it as it is`)
		case atEOF && (len(data) > 0 || f.whole):
			token, err = data, bufio.ErrFinalToken
		default:
			searched = max(0, len(data)-len(delimiter)+1)
		}
		if f.delimiter == "" && !f.whole {
			token = bytes.TrimSuffix(token, []byte("\r"))
		}
		return advance, token, err
	}
}

// isFiller reports whether a line is blank where a record cannot be. Without keys or JSON, a blank line is an empty record.
func (f produceFlags) isFiller(line []byte, isJSON bool) bool {
	if len(bytes.TrimSpace(line)) > 0 {
		return false
	}
	return isJSON || f.separator != "" && !bytes.Contains(line, []byte(f.separator))
}

func (f produceFlags) parse(input []byte, isJSON bool) (*kgo.Record, error) {
	switch {
	case isJSON:
		return parseJSONRecord(input)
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

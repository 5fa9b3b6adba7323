package console

import (
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/klamm-mq/klamm/protocol"
)

// maxShown is how many bytes of a key, a value or a header are shown.
const maxShown = 4 << 10

var formats = template.FuncMap{"count": count, "age": age, "ids": ids, "assigned": assigned}

// count groups digits in threes. A negative number is one that is not known.
func count(number any) string {
	digits := fmt.Sprint(number)
	if strings.HasPrefix(digits, "-") {
		return "–"
	}
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func age(d time.Duration) string {
	if d < 10*time.Second {
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func ids(list []int32) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(list), "[]"), " ", ", ")
}

// assigned gives "orders 0, 1; users 2".
func assigned(partitions []protocol.TopicPartition) string {
	var text strings.Builder
	for i, tp := range partitions {
		switch {
		case i == 0:
			text.WriteString(tp.Topic + " ")
		case partitions[i-1].Topic != tp.Topic:
			text.WriteString("; " + tp.Topic + " ")
		default:
			text.WriteString(", ")
		}
		text.WriteString(strconv.Itoa(int(tp.Partition)))
	}
	return text.String()
}

// field is a key, a value or a header's part.
type field struct {
	Text, Note string
}

func show(b []byte) field {
	if b == nil {
		return field{Note: "null"}
	}
	f := field{Text: string(b[:min(len(b), maxShown)])}
	if !utf8.Valid(b) {
		f.Text, f.Note = fmt.Sprintf("% x", f.Text), "hex "
	}
	if len(b) > maxShown {
		f.Note += "first 4 KiB of " + count(len(b)) + " bytes"
	}
	return f
}

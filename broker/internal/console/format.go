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

// maxFieldBytes is how much of a key, a value or a header is shown.
const maxFieldBytes = 4 << 10

// templateFuncs returns the functions that the templates call.
func templateFuncs() template.FuncMap {
	return template.FuncMap{"count": formatCount, "age": formatAge, "ids": formatIDs, "assigned": formatAssignment}
}

// formatCount groups the digits of any integer in threes. A negative number is one that is not known, and becomes a dash.
func formatCount(number any) string {
	digits := fmt.Sprint(number)
	if strings.HasPrefix(digits, "-") {
		return "–"
	}
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func formatAge(age time.Duration) string {
	if age < 10*time.Second {
		return age.Round(100 * time.Millisecond).String()
	}
	return age.Round(time.Second).String()
}

// formatIDs gives "1, 2, 3".
func formatIDs(ids []int32) string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = strconv.Itoa(int(id))
	}
	return strings.Join(texts, ", ")
}

// formatAssignment gives "orders 0, 1; users 2". Each topic's partitions must be together.
func formatAssignment(partitions []protocol.TopicPartition) string {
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

// field is a key, a value or a half of a header, as it is shown. Note says how Text differs from the bytes, if it does.
type field struct {
	Text, Note string
}

// newField shows UTF-8 as text, and anything else in hex.
func newField(data []byte) field {
	if data == nil {
		return field{Note: "null"}
	}

	shown := field{Text: string(data[:min(len(data), maxFieldBytes)])}
	if !utf8.Valid(data) {
		shown = field{Text: fmt.Sprintf("% x", shown.Text), Note: "hex "}
	}
	if len(data) > maxFieldBytes {
		shown.Note += "first 4 KiB of " + formatCount(len(data)) + " bytes"
	}
	return shown
}

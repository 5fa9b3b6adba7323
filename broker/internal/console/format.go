package console

import (
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/protocol"
)

// templateFuncs returns the functions that the templates call.
func templateFuncs() template.FuncMap {
	return template.FuncMap{"count": formatCount, "bytes": formatBytes, "age": formatAge, "ids": formatIDs, "assigned": formatAssignment}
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

// formatBytes gives "512 B" or "1.5 MiB", and a dash for a negative number.
func formatBytes(n int64) string {
	if n < 0 {
		return "–"
	}
	size, unit := float64(n), -1
	for ; size >= 1024; size /= 1024 {
		unit++
	}
	if unit < 0 {
		return fmt.Sprintf("%d B", n)
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTPE"[unit])
}

// plural gives "1 record" or "1,200 records".
func plural[N int | int16 | int32 | int64](count N, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return formatCount(count) + " " + noun + "s"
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

package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ErrValueHidden means that a setting cannot be judged without its value.
var ErrValueHidden = errors.New("the value is hidden")

// CheckStatic judges one setting of another broker's, as a start would judge it alone. The value is nil if that broker hides it.
// Unlike a start, it expands no placeholder and opens no file, so the other broker cannot have anything read here.
func CheckStatic(name string, value *string) (known bool, err error) {
	if s, _ := findStatic(name); s != nil {
		if value != nil && strings.TrimSpace(*value) != "" {
			_, err = s.parse(*value, true)
		}
		return true, err
	}

	row := findKafkaOnly(name)
	switch {
	case row == nil || row.bounds.unsupported == "" || name == providersSetting:
		inFamily := slices.ContainsFunc(kafkaOnlyFamilies(), func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		return inFamily || IsKnown(kmsg.ConfigResourceTypeBroker, name), nil
	case value == nil:
		return true, ErrValueHidden
	case row.bounds.check(strings.TrimSpace(*value)) != nil:
		return true, fmt.Errorf("it asks for %s, which is not supported", row.bounds.unsupported)
	}
	return true, nil
}

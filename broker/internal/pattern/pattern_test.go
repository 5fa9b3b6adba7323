package pattern

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestRealPatternsAreWithinTheLimit(t *testing.T) {
	var names []string
	for i := range 1000 {
		names = append(names, fmt.Sprintf("%03d.orders.by-customer.events", i*387%1000))
	}
	for _, text := range []string{strings.Join(names, "|"), `[\w.-]{1,249}`, `387|387\..*`} {
		p, err := Compile(text)
		if err != nil || !p.Matches(names[1]) || p.Matches("!"+names[1]) {
			t.Errorf("%.30q does not match just the whole name: %v", text, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, text := range []string{
		"a)(b", strings.Repeat("(?:.?){1000}", 2), strings.Repeat(".?", 4000), "(?:" + strings.Repeat("a", 1000) + "){1000}",
	} {
		if _, err := Compile(text); !errors.Is(err, kerr.InvalidRegularExpression) {
			t.Errorf("%.30q: got %v, want a refusal", text, err)
		}
	}
}

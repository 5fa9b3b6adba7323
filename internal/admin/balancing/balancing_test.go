package balancing

import "testing"

func TestParseRate(t *testing.T) {
	for typed, want := range map[string]int64{
		"50MiB": 50 << 20, "1.5 gb/s": 1.5e9, "200m": 200e6, "4096": 4096, " OFF ": 0,
		"50": -1, "0": -1, "-1M": -1, "fast": -1, "": -1, "NaN": -1, "1e30": -1, "5bm": -1,
	} {
		if got, err := ParseRate(typed); (err != nil) != (want < 0) || got != max(want, 0) {
			t.Errorf("%q is %d, %v; want %d", typed, got, err, want)
		}
	}
}

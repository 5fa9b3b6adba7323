package liveness

import (
	"testing"
	"time"
)

func TestCompareClocks(t *testing.T) {
	const h = time.Hour
	for name, test := range map[string]struct {
		ahead        []time.Duration
		clocks       int
		right, wrong bool
	}{
		"alone":                       {nil, 1, true, false},
		"the first of three heard":    {nil, 3, false, false},
		"one agrees and one is down":  {[]time.Duration{maxClockSkew}, 3, true, false},
		"one differs and one is down": {[]time.Duration{h}, 3, false, false},
		"one of two":                  {[]time.Duration{h}, 2, false, false},
		"another is wrong":            {[]time.Duration{0, -h}, 3, true, false},
		"ahead of both":               {[]time.Duration{h, h}, 3, false, true},
		"behind both":                 {[]time.Duration{-h, -2 * h}, 3, false, true},
		"between the two":             {[]time.Duration{-h, h}, 3, true, false},
		"two against two":             {[]time.Duration{0, h, h}, 4, false, false},
		"two against three":           {[]time.Duration{0, h, h, h}, 5, false, true},
	} {
		if v := compareClocks(test.ahead, test.clocks); v.Right != test.right || v.Wrong != test.wrong {
			t.Errorf("%s: got %+v, want right %t and wrong %t", name, v, test.right, test.wrong)
		}
	}
}

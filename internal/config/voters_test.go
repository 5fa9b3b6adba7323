package config

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestParseVoters(t *testing.T) {
	if voters, err := parseVoters("1@a:1, 2@[::1]:2"); err != nil || fmt.Sprint(voters) != "[{1 a:1} {2 [::1]:2}]" {
		t.Errorf("got %v, %v", voters, err)
	}
	for list, want := range map[string]string{
		"a:1": "id@host:port", "-1@a:1": "id@host:port", "1@a": "host:port", "1@a:1,1@b:1": "appears twice",
	} {
		if _, err := parseVoters(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", list, err, want)
		}
	}
}

func FuzzVoters(f *testing.F) {
	f.Add("1@kafka-1:9093, 2@[::1]:9093")
	f.Fuzz(func(t *testing.T, text string) {
		voters, err := parseVoters(text)
		if err != nil {
			return
		}
		var entries []string
		for _, voter := range voters {
			entries = append(entries, fmt.Sprintf("%d@%s", voter.ID, voter.Addr))
		}
		if again, err := parseVoters(strings.Join(entries, ",")); err != nil || !slices.Equal(again, voters) {
			t.Fatalf("%v comes back as %v, %v", voters, again, err)
		}
	})
}

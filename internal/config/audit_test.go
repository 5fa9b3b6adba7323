package config

import (
	"slices"
	"testing"
)

func TestParsePrincipals(t *testing.T) {
	for typed, want := range map[string][]string{
		"":                             nil,
		" User:a ; User:b;":            {"User:a", "User:b"},
		"a, b,User:c":                  {"User:a", "User:b", "User:c"},
		"User:CN=a,O=x, User:CN=b,O=y": {"User:CN=a,O=x", "User:CN=b,O=y"},
	} {
		if got := parsePrincipals(typed); !slices.Equal(got, want) {
			t.Errorf("%q gives %q", typed, got)
		}
	}
}

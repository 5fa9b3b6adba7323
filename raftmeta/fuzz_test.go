package raftmeta

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func FuzzPeerNames(f *testing.F) {
	f.Add("1@kafka-1:9093, 2@[::1]:9093")
	f.Add(string(server{NodeID: 3, DirectoryID: [16]byte{1}}.id()))
	f.Fuzz(func(t *testing.T, text string) {
		if s, ok := parseServer(text); ok {
			if again, ok := parseServer(s.id()); !ok || again != s {
				t.Fatalf("%v comes back as %v", s, again)
			}
		}
		peers, err := ParsePeers(text)
		if err != nil {
			return
		}
		var entries []string
		for _, p := range peers {
			entries = append(entries, fmt.Sprintf("%d@%s", p.ID, p.Addr))
		}
		if again, err := ParsePeers(strings.Join(entries, ",")); err != nil || !slices.Equal(again, peers) {
			t.Fatalf("%v comes back as %v, %v", peers, again, err)
		}
	})
}

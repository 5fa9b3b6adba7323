package history

import "testing"

func TestChanges(t *testing.T) {
	runStories(t, false, []storyCase{
		{"shown", func(s *story) { s.holds(""); s.Shown(s.Changed("a setting"), 1, true) }, nil},
		{"missing", func(s *story) { s.holds(""); s.Shown(s.Changed("a setting"), 1, false) }, []Kind{Stale}},
	})
}

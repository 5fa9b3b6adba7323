package format

import "fmt"

// Level is a value of klamm.format.version.
type Level int16

// The levels that this build reads and writes, both included.
const (
	Oldest Level = 1
	Newest Level = 2
)

// Item is a stored record, a version of one, a peer request or a private tag. Its value is the first level that allows it.
type Item Level

// Known reports whether this build can run at the level.
func (l Level) Known() bool { return Oldest <= l && l <= Newest }

// Allows reports whether a writer may use the item at this level.
func (l Level) Allows(item Item) bool { return l >= Level(item) }

// Require returns nil if the level allows the item, and otherwise an error that tells the operator what to do.
// What names the item as a user knows it.
func (l Level) Require(item Item, what string) error {
	if l.Allows(item) {
		return nil
	}
	return fmt.Errorf("%s needs format level %d, and the cluster is at level %d; raise it with `klamm cluster upgrade`", what, item, l)
}

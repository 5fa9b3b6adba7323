// Package loggers gives each part of a broker a log level that can change while it runs, as Kafka's broker loggers do (KIP-412).
// A part without a level of its own follows the logger "root". Nothing is stored, so a start goes back to the first level.
//
// The levels are atomic, and the package takes no locks.
package loggers

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

// Name is the name of a logger.
type Name string

// These are all the loggers. Root also has the lines that belong to no other.
const (
	Root         Name = "root"
	Groups       Name = "klamm.groups"
	Metadata     Name = "klamm.metadata"
	Network      Name = "klamm.network"
	Replication  Name = "klamm.replication"
	Requests     Name = "klamm.requests"
	Schedules    Name = "klamm.schedules"
	Storage      Name = "klamm.storage"
	Transactions Name = "klamm.transactions"
)

// Names lists the loggers, in the order in which they are described.
func Names() []Name {
	return []Name{Root, Groups, Metadata, Network, Replication, Requests, Schedules, Storage, Transactions}
}

// levelNames has Kafka's names of zerolog's levels, from zerolog.TraceLevel up.
var levelNames = [...]string{"TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"}

// off is the name of any level above those. A broker can start with it, but as in Kafka it cannot be set.
const off = "OFF"

// Levels holds the levels of one broker's loggers. It is safe for concurrent use.
type Levels struct {
	unfiltered zerolog.Logger
	// byName has nil for a logger that follows Root. The map itself does not change.
	byName map[Name]*atomic.Pointer[zerolog.Level]
}

// New starts every logger at the level of base. A base that is disabled stays so, since its owner wants no output at all.
func New(base zerolog.Logger) *Levels {
	l := &Levels{unfiltered: base, byName: map[Name]*atomic.Pointer[zerolog.Level]{}}
	if base.GetLevel() != zerolog.Disabled {
		l.unfiltered = base.Level(zerolog.TraceLevel)
	}
	for _, name := range Names() {
		l.byName[name] = new(atomic.Pointer[zerolog.Level])
	}
	l.byName[Root].Store(new(base.GetLevel()))
	return l
}

// Logger returns a logger that follows its level, as does every logger that is derived from it. A line below the level is put
// together before it is dropped, so none belongs on a path that every request takes.
func (l *Levels) Logger(name Name) zerolog.Logger {
	return l.unfiltered.Hook(zerolog.HookFunc(func(event *zerolog.Event, level zerolog.Level, _ string) {
		if level < l.levelOf(name) {
			event.Discard()
		}
	}))
}

// Unfiltered returns a logger for the lines that no change of a level may hide.
func (l *Levels) Unfiltered() zerolog.Logger { return l.unfiltered }

func (l *Levels) levelOf(name Name) zerolog.Level {
	if own := l.byName[name].Load(); own != nil {
		return *own
	}
	return *l.byName[Root].Load()
}

// Level returns the level in effect for one of Names, such as "INFO".
func (l *Levels) Level(name Name) string {
	index := int(max(l.levelOf(name), zerolog.TraceLevel) - zerolog.TraceLevel)
	if index >= len(levelNames) {
		return off
	}
	return levelNames[index]
}

// Prepare checks a change of one logger's level, and returns the function that makes it. A nil level has the logger follow Root again.
// The errors have Kafka's codes.
func (l *Levels) Prepare(name Name, level *string) (apply func(), err error) {
	own := l.byName[name]
	switch {
	case own == nil:
		return nil, protocol.Errorf(kerr.InvalidConfig, "there is no logger %q; the loggers are %v", name, Names())
	case level == nil && name == Root:
		return nil, protocol.Errorf(kerr.InvalidRequest, "the logger root must have a level")
	case level == nil:
		return func() { own.Store(nil) }, nil
	}

	index := slices.Index(levelNames[:], *level)
	if index < 0 {
		return nil, protocol.Errorf(kerr.InvalidConfig, "%q is no log level; use one of %s", *level, strings.Join(levelNames[:], ", "))
	}
	return func() { own.Store(new(zerolog.TraceLevel + zerolog.Level(index))) }, nil
}

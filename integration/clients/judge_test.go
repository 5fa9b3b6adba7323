//go:build clients

package clients

import (
	"flag"
	"math/rand/v2"
)

var judgedPairs = flag.Int("pairs", 2000, "how many pairs of schemas each judge is given")

// dice makes the choices for a generated schema. Two dice with the same seed choose alike, except where one is told to stray, so they
// give a schema and a near relative of it.
type dice struct {
	seed, path uint64
	// stray, unless nil, replaces about one choice in twelve.
	stray *rand.Rand
}

func pairOfDice(seed int) (first, second *dice) {
	return &dice{seed: uint64(seed)}, &dice{seed: uint64(seed), stray: rand.New(rand.NewPCG(uint64(seed), 1))}
}

// at returns the dice for one part of a schema. A choice depends only on its place, so one that strays leaves the others alone.
func (d *dice) at(place int) *dice { return &dice{d.seed, d.path*131 + uint64(place) + 1, d.stray} }

func (d *dice) roll(place, sides int) int {
	if d.stray != nil && d.stray.IntN(12) == 0 {
		return d.stray.IntN(sides)
	}
	return rand.New(rand.NewPCG(d.seed, d.at(place).path)).IntN(sides)
}

func (d *dice) pick(place int, choices ...string) string { return choices[d.roll(place, len(choices))] }

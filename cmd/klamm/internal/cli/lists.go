package cli

import (
	"maps"
	"slices"
)

// orEmpty makes an empty list [] in JSON, not null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// byName returns the values in the order of their keys. kadm's Sorted would order topics by their random IDs.
func byName[V any](m map[string]V) (values []V) {
	for _, name := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[name])
	}
	return values
}

// unique drops repeated names and keeps the order. Brokers refuse many requests that name something twice.
func unique(names []string) (distinct []string) {
	seen := map[string]bool{}
	for _, name := range names {
		if !seen[name] {
			seen[name] = true
			distinct = append(distinct, name)
		}
	}
	return distinct
}

// without returns a copy of ids that lacks those in drop.
func without(ids, drop []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(drop, id) })
}

package history

import (
	"slices"
	"testing"
)

func TestDeadLetters(t *testing.T) {
	letter := func(id string, rejected bool, deliveries int) Record {
		r := recordOf(id, 0)
		r.Letter = Letter{Group: "q", Of: part, Deliveries: deliveries, Rejected: rejected}
		return r
	}
	rejection := letter("a", true, 1)
	again := rejection
	again.Offset = 1
	accept, reject, release := (*History).Finishing, (*History).Rejecting, func(*History, *Delivery) {}

	for name, c := range map[string]struct {
		member  func(*History, *Delivery)
		letters []Record
		want    []Kind
	}{
		"accepted":                 {accept, nil, nil},
		"rejected":                 {reject, []Record{rejection}, nil},
		"out of deliveries":        {release, []Record{letter("a", false, 2)}, nil},
		"rejected and dropped":     {reject, nil, []Kind{Skipped}},
		"released and dropped":     {release, nil, []Kind{Skipped}},
		"two letters":              {reject, []Record{rejection, again}, []Kind{Duplicate}},
		"rejected by nobody":       {accept, []Record{rejection}, []Kind{Phantom}},
		"given up early":           {release, []Record{letter("a", false, 1)}, []Kind{Phantom}},
		"a copy of another record": {reject, []Record{letter("b", true, 1)}, []Kind{Phantom}},
	} {
		s := &story{New(), Log{Partition: part}}
		q := s.queue()
		s.ExpectLetters(q, 2)
		c.member(s.History, s.takes(q, "a", 0))

		var got []Kind
		letters := Log{Partition: Partition{Topic: "dlq"}, Internal: true, Replicas: []Replica{{All: c.letters}}}
		for _, f := range s.Check([]Log{s.log, letters}) {
			got = append(got, f.Kind)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: found %v, want %v", name, got, c.want)
		}
	}
}

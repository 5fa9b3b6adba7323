package fairshare

import (
	"errors"
	"testing"
)

func TestOneUserLeavesSlotsToOthers(t *testing.T) {
	slots := NewSlots(8)
	var taken []Slot
	takeAll := func(client Client, want int, wantErr error) {
		t.Helper()
		for got := 0; ; got++ {
			slot, err := slots.Take(client.User())
			if err != nil {
				if got != want || !errors.Is(err, wantErr) {
					t.Errorf("%v got %d slots and then %v", client, got, err)
				}
				return
			}
			taken = append(taken, slot)
		}
	}
	takeAll(Client{Principal: "User:alice", Host: "a"}, 6, ErrOverShare)
	takeAll(Client{Principal: "User:alice", Host: "b", ID: "another"}, 0, ErrOverShare)
	takeAll(Client{Principal: "User:ANONYMOUS", Host: "a"}, 2, ErrFull)
	if taken[0].Turn != taken[5].Turn || taken[0].Turn == taken[6].Turn {
		t.Error("each user must have one turn")
	}

	for _, slot := range taken {
		slot.Release()
	}
	if slots.free != 8 || len(slots.users) != 0 {
		t.Errorf("%d slots are free, and %d users remembered", slots.free, len(slots.users))
	}
}

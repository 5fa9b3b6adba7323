package fairshare

import "sync"

// Slots shares a number of places for work in progress, by the same rule as a Pool: a user may take another while holding fewer than
// twice as many as are free. Its mutex is a leaf.
type Slots struct {
	mu    sync.Mutex // It guards the fields below.
	free  int
	users map[string]*slotUser // Only users who hold a slot have an entry.
}

type slotUser struct {
	held int
	turn chan struct{}
}

// Slot is one place. It must be released.
type Slot struct {
	// Turn has room for one element, and is the same for all the slots that a user holds at one time. Work that fills it before it
	// queues for something shared has one place in that queue for each user.
	Turn    chan struct{}
	Release func()
}

// NewSlots returns so many free slots.
func NewSlots(count int) *Slots { return &Slots{free: count, users: map[string]*slotUser{}} }

// User returns whom Slots tells apart: the principal, or without a login the address.
func (c Client) User() string {
	if c.Principal == "" || c.Principal == "User:ANONYMOUS" {
		return c.Host
	}
	return c.Principal
}

// Take returns a slot, or else ErrOverShare or ErrFull.
func (s *Slots) Take(user string) (Slot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.users[user]
	switch {
	case s.free == 0:
		return Slot{}, ErrFull
	case u == nil:
		u = &slotUser{turn: make(chan struct{}, 1)}
		s.users[user] = u
	case u.held >= ownerFactor*s.free:
		return Slot{}, ErrOverShare
	}
	u.held++
	s.free--
	return Slot{Turn: u.turn, Release: func() { s.release(user) }}, nil
}

func (s *Slots) release(user string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free++
	s.users[user].held--
	if s.users[user].held == 0 {
		delete(s.users, user)
	}
}

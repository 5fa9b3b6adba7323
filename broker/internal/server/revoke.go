package server

import (
	"maps"
	"slices"
)

// CloseRevoked closes the connections whose users have been deleted. Requests that wait, such as a fetch, get no reply.
func (s *Server) CloseRevoked() {
	s.mu.Lock()
	conns := slices.Collect(maps.Keys(s.conns))
	s.mu.Unlock()
	for _, c := range conns {
		if c.session.Login == nil {
			continue
		}
		if err := c.session.Login.Revoked(); err != nil && !c.hungUp.Load() {
			c.logRefusal(err)
			c.revoke()
		}
	}
}

// revoke lets a client that deletes its own user hear the outcome before the connection closes.
func (c *conn) revoke() {
	if !c.session.AltersUsers.Load() {
		c.hangUp()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopping.Store(true)
	c.interruptLocked()
}

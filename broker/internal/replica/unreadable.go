package replica

import "github.com/klamm-mq/klamm/raftmeta/image"

// ReplaceUnreadable has the log that holds the file at path fetched anew, as a damaged one is, and reports whether it
// will be. It does so only while enough other replicas are in sync, since the file may yet become readable.
func (m *Manager) ReplaceUnreadable(path string) bool {
	for _, p := range m.Partitions() {
		p.mu.Lock()
		log := p.log
		spare := p.state.Leader != image.NoLeader && !electable(p.state, m.NodeID) && !p.underMinISRLocked()
		p.mu.Unlock()
		if spare && log.MarkUnreadable(path) {
			return true
		}
	}
	return false
}

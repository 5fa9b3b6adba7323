package raftmeta

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/protocol/peer"
)

// server names a member of the quorum. Raft is given the name as the member's
// address too, and it is resolved at each dial, so a node can move without any
// change to the log. A zero DirectoryID stands for whoever has the node ID.
type server peer.Target

func serverOf(id peer.Identity) server { return server{NodeID: id.NodeID, DirectoryID: id.DirectoryID} }

func (s server) id() raft.ServerID {
	return raft.ServerID(fmt.Sprintf("%d/%x", s.NodeID, s.DirectoryID))
}

func (s server) address() raft.ServerAddress { return raft.ServerAddress(s.id()) }

func parseServer[T ~string](name T) (s server, ok bool) {
	node, directory, _ := strings.Cut(string(name), "/")
	id, err := strconv.ParseInt(node, 10, 32)
	if err != nil || len(directory) != hex.EncodedLen(len(s.DirectoryID)) {
		return s, false
	}
	s.NodeID = int32(id)
	_, err = hex.Decode(s.DirectoryID[:], []byte(directory))
	return s, err == nil
}

type member struct {
	server
	voter bool
}

// members returns Raft's latest configuration, committed or not, by node ID.
func (n *Node) members() []member { return membersOf(n.raft.GetConfiguration().Configuration()) }

func membersOf(configuration raft.Configuration) []member {
	var members []member
	for _, s := range configuration.Servers {
		if name, ok := parseServer(s.ID); ok {
			members = append(members, member{name, s.Suffrage == raft.Voter})
		}
	}
	slices.SortFunc(members, func(a, b member) int { return int(a.NodeID) - int(b.NodeID) })
	return members
}

func (n *Node) member(id int32) (member, bool) {
	for _, m := range n.members() {
		if m.NodeID == id {
			return m, true
		}
	}
	return member{}, false
}

func (n *Node) voters() []server {
	var voters []server
	for _, m := range n.members() {
		if m.voter {
			voters = append(voters, m.server)
		}
	}
	return voters
}

func (n *Node) soleVoter() bool { return slices.Equal(n.voters(), []server{n.self}) }

func (n *Node) leader() (server, bool) {
	_, id := n.raft.LeaderWithID()
	return parseServer(id)
}

// leads reports whether this node is Raft's leader in that term.
func (n *Node) leads(term uint64) bool {
	return n.raft.State() == raft.Leader && n.raft.CurrentTerm() == term
}

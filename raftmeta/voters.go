package raftmeta

import (
	"time"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// voterSilence is how long a voter may not answer the controller before it counts as lost.
const voterSilence = pingTimeout

// SpareVoters returns how many more voters can be lost before there is no majority, without asking any other node.
// The controller counts those that answer Raft, and any other node those that answer its pings. The number is not
// known to a node that has no controller, or cannot reach a majority itself.
func (n *Node) SpareVoters() (spare int, known bool) {
	leader, known := n.leader()
	voters, alive := n.voters(), 0
	for _, voter := range voters {
		answers := n.peers.link(voter).up
		if leader == n.self {
			answers = answers && time.Since(n.transport.progress(voter.id(), n.Term()).contact) < voterSilence
		}
		if answers || voter == n.self {
			alive++
		}
	}
	spare = alive - majorityOf(len(voters))
	if !known || spare < 0 {
		return 0, false
	}
	return spare, true
}

func majorityOf(voters int) int { return voters/2 + 1 }

func countVoters(members []member) (count int) {
	for _, m := range members {
		if m.voter {
			count++
		}
	}
	return count
}

// ignoreMembership makes Raft judge a candidate by its term and log alone, as section 4.1 of Ongaro's thesis requires.
// Raft would refuse one that is no voter in this node's own configuration, which may be the very thing that is out of
// date. The sender's ID serves only that check; the vote goes to its address. A removed node still cannot disturb a
// leader, since nobody who knows of one grants a pre-vote.
func (n *Node) ignoreMembership(command any) {
	switch req := command.(type) {
	case *raft.RequestVoteRequest:
		req.ID = nil
	case *raft.RequestPreVoteRequest:
		if voters := n.voters(); len(voters) > 0 {
			req.ID = []byte(voters[0].id())
		}
	}
}

// loadAddresses finds in the log where the voters are that --peers does not name. Nothing past the snapshot is applied
// until there is a leader, and without their addresses there might never be one.
func (n *Node) loadAddresses() error {
	missing := map[server]bool{}
	for _, voter := range n.voters() {
		if voter != n.self && n.cfg.seedAddr(voter.NodeID) == "" {
			missing[voter] = true
		}
	}
	for index := n.raft.LastIndex(); len(missing) > 0 && index > n.raft.AppliedIndex(); index-- {
		var entry raft.Log
		if err := n.stores.GetLog(index, &entry); err != nil {
			return err
		}
		if entry.Type != raft.LogCommand {
			continue
		}
		command, err := image.DecodeCommand(entry.Data)
		if err != nil {
			return err
		}
		for _, record := range command.Records {
			r, ok := record.(*image.BrokerRecord)
			if !ok {
				continue
			}
			if s := (server{NodeID: r.Broker.ID, DirectoryID: r.Broker.DirectoryID}); missing[s] {
				n.peers.update(func() { n.peers.unapplied[s] = loggedAddr{r.Broker.PeerAddr, index} })
				delete(missing, s)
			}
		}
	}
	return nil
}

// loggedAddr is a peer's address as of one entry of the log.
type loggedAddr struct {
	addr  string
	index uint64
}

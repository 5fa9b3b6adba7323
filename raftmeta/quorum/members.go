package quorum

import (
	"cmp"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// VoterSilence is how long a voter may leave the controller without an answer before it counts as lost.
const VoterSilence = 2 * time.Second

// Member is a server that receives the log. One that is no voter is an observer, in Kafka's words.
type Member struct {
	rpc.Server
	Voter bool
}

func raftID(s rpc.Server) raft.ServerID { return raft.ServerID(s.Name()) }

// raftAddress is the server's name again. The transport resolves it at each dial, so a node can move without any change to
// the log.
func raftAddress(s rpc.Server) raft.ServerAddress { return raft.ServerAddress(s.Name()) }

// MembersOf returns the members in a configuration of Raft's, sorted by node ID.
func MembersOf(configuration raft.Configuration) []Member {
	var members []Member
	for _, listed := range configuration.Servers {
		if server, ok := rpc.ParseServer(listed.ID); ok {
			members = append(members, Member{server, listed.Suffrage == raft.Voter})
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.NodeID, b.NodeID) })
	return members
}

// ConfigurationOf is the inverse of MembersOf.
func ConfigurationOf(members []Member) raft.Configuration {
	var configuration raft.Configuration
	for _, member := range members {
		listed := raft.Server{Suffrage: raft.Nonvoter, ID: raftID(member.Server), Address: raftAddress(member.Server)}
		if member.Voter {
			listed.Suffrage = raft.Voter
		}
		configuration.Servers = append(configuration.Servers, listed)
	}
	return configuration
}

func votersAmong(members []Member) []rpc.Server {
	var voters []rpc.Server
	for _, member := range members {
		if member.Voter {
			voters = append(voters, member.Server)
		}
	}
	return voters
}

// roster is one configuration of Raft's, parsed. Every heartbeat and ping asks for the members, and must not pay for their number.
type roster struct {
	servers []raft.Server
	members []Member
	voters  []rpc.Server
}

// currentRoster relies on Raft to publish each configuration as a new slice that it never changes.
func (q *Quorum) currentRoster() *roster {
	configuration := q.raft.GetConfiguration().Configuration()
	servers, known := configuration.Servers, q.roster.Load()
	if known != nil && len(known.servers) == len(servers) && (len(servers) == 0 || &known.servers[0] == &servers[0]) {
		return known
	}
	members := MembersOf(configuration)
	parsed := &roster{servers: servers, members: members, voters: votersAmong(members)}
	q.roster.Store(parsed)
	return parsed
}

// Members returns Raft's latest configuration, committed or not, sorted by node ID. The caller must not change the list.
func (q *Quorum) Members() []Member { return q.currentRoster().members }

// Member returns the member that has a node ID.
func (q *Quorum) Member(nodeID int32) (Member, bool) {
	for _, member := range q.Members() {
		if member.NodeID == nodeID {
			return member, true
		}
	}
	return Member{}, false
}

// Voters returns the members that vote, sorted by node ID.
func (q *Quorum) Voters() []rpc.Server { return slices.Clone(q.currentRoster().voters) }

// IsVoter reports whether the server is among the Voters.
func (q *Quorum) IsVoter(s rpc.Server) bool { return slices.Contains(q.currentRoster().voters, s) }

// SoleVoter reports whether this node is the only voter, so that no other can become the controller.
func (q *Quorum) SoleVoter() bool { return slices.Equal(q.Voters(), []rpc.Server{q.self}) }

// Alone reports whether the cluster has no other node, not even an observer.
func (q *Quorum) Alone() bool { return len(q.Members()) <= 1 }

// Others returns the nodes that this one keeps in touch with: members first, and then the seeds that are no members. For a
// voter those are all the members. For any other node they are only the voters and its seeds, however large the cluster is.
func (q *Quorum) Others() []rpc.Server {
	var others []rpc.Server
	votes := q.IsVoter(q.self)
	listed := map[int32]bool{q.self.NodeID: true}
	for _, member := range q.Members() {
		wanted := votes || member.Voter || q.cfg.Peers.Seeds().Contains(member.NodeID)
		if wanted && member.NodeID != q.self.NodeID {
			others = append(others, member.Server)
			listed[member.NodeID] = true
		}
	}
	for _, seed := range q.cfg.Peers.Seeds() {
		if !listed[seed.ID] {
			others = append(others, rpc.Server{NodeID: seed.ID})
		}
	}
	return others
}

// votersNotKnownDead returns the voters that may be running. This node is never probed, so it is among them if it votes.
func (q *Quorum) votersNotKnownDead() []rpc.Server {
	return slices.DeleteFunc(q.Voters(), q.cfg.Probes.Dead)
}

// MajorityMayRun reports false only if so many voters are known to be dead that nothing can be committed.
func (q *Quorum) MajorityMayRun() bool { return len(q.votersNotKnownDead()) > len(q.Voters())/2 }

// SpareVoters returns how many more voters can be lost before there is no majority, without asking any other node. The
// controller counts those that answer Raft, and any other node those that answer its pings. The number is not known to a
// node that has no controller, or cannot reach a majority itself.
func (q *Quorum) SpareVoters() (spare int, known bool) {
	leader, known := q.Leader()
	voters := q.Voters()
	up := 0
	for _, voter := range voters {
		answers := q.cfg.Probes.Up(voter)
		if leader == q.self {
			answers = answers && time.Since(q.transport.follower(voter, q.Term()).lastContact) < VoterSilence
		}
		if answers || voter == q.self {
			up++
		}
	}

	spare = health.SpareVoters(len(voters), up)
	if !known || spare < 0 {
		return 0, false
	}
	return spare, true
}

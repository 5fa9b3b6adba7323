package metrics

import "github.com/klamm-mq/klamm/internal/health"

// emitPartitions counts most states only among the partitions that this broker leads, as Kafka does, so that a sum over the brokers
// counts each partition once.
func (s scrape) emitPartitions(cluster *health.Cluster) {
	fenced := 0
	for _, broker := range s.view.Brokers() {
		if broker.Fenced {
			fenced++
		}
	}
	var led health.Counts
	for topic := range s.view.Topics() {
		for _, p := range topic.Partitions {
			if p.Leader == s.NodeID {
				s.view.CountPartition(&led, topic, p)
			}
		}
	}

	s.gauge("replicas", "Replicas assigned to this broker.", float64(s.view.Load(s.NodeID).Replicas))
	s.gauge("leader_partitions", "Partitions that this broker leads.", float64(led.Partitions))

	// Metadata that is out of date may still show trouble, but it cannot show that there is none.
	trouble := func(name, help string, count int) {
		if count > 0 || cluster.PartitionsKnown() {
			s.gauge(name, help, float64(count))
		}
	}
	trouble("under_replicated_partitions", "Partitions that this broker leads with a replica out of sync.", led.UnderReplicated)
	trouble("under_min_isr_partitions", "Partitions that this broker leads with too few in-sync replicas for acks=all.", led.UnderMinISR)
	trouble("offline_partitions", "Partitions in the cluster with no leader.", cluster.Offline)
	trouble("fenced_brokers", "Registered brokers that are stopped or silent.", fenced)
}

// emitChanges counts each event on the broker that leads its partition afterwards.
func (s scrape) emitChanges() {
	changes := s.Replicas.Changes()
	counter := func(name, help string, count int64) { s.counterOf(describe(name, help), float64(count)) }
	counter("isr_shrinks_total", "Replicas that have left the ISR of a partition that this broker leads.", changes.ISRShrinks.Load())
	counter("isr_expands_total", "Replicas that have joined such an ISR.", changes.ISRExpands.Load())
	counter("leader_elections_total", "Partitions whose leadership this broker has taken over.", changes.Elections.Load())
	counter("unclean_leader_elections_total", "Elections of this broker that may have lost records.", changes.UncleanElections.Load())
}

func (s scrape) emitRaft() {
	controller := s.Meta.ControllerID()
	s.gauge("brokers", "Registered brokers.", float64(len(s.view.Brokers())))
	s.gauge("raft_has_leader", "1 if this broker knows of a controller.", oneIf(controller >= 0))
	s.gauge("raft_is_leader", "1 if this broker is the controller.", oneIf(controller == s.NodeID))
	s.gauge("raft_term", "Raft's current term on this broker.", float64(s.Meta.Term()))
	s.gauge("raft_applied_index", "Raft index of the newest metadata that this broker has acted on.", float64(s.view.Index()))
	s.gauge("raft_voters", "Voters in the metadata quorum.", float64(len(s.view.Voters())))
	if spare, known := s.Meta.SpareVoters(); known {
		s.gauge("raft_spare_voters", "How many more voters can be lost before the quorum is.", float64(spare))
	}
}

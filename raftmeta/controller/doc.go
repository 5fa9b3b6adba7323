// Package controller makes every decision about the cluster's metadata. It is not a supported API.
//
// Each exported function takes an image and a request, and returns the records to commit, which take effect together.
// No records means that there is nothing to commit. Package raftmeta calls these functions on the Raft leader, one at a
// time, and replies once the records are committed. Every request is safe to repeat after an unknown outcome.
//
// Nothing here reads a clock, draws a random number, touches the network or takes a lock, so there is no lock order.
//
// # Which replica may lead
//
// A partition sorts its replicas into three disjoint sets, as KIP-966 does:
//   - The ISR holds the replicas that the leader waits for. Each has the whole committed log.
//   - The ELR (eligible leader replicas) holds those that left the ISR while it was below MinISR. The high watermark
//     stands still for as long as that lasts, so they too have the whole committed log.
//   - LastKnownELR holds those that were in either set until they stopped uncleanly. Each may have lost its log's tail.
//
// A leader is chosen from the ISR, or else from the ELR, and neither choice can lose a committed record. Once both sets
// are empty, the longest log in LastKnownELR wins. Any other replica leads only by an unclean election.
//
// # Invariants
//
// These hold for every partition after every decision, and TestRandomHistories checks them:
//   - The three sets hold only replicas of the partition.
//   - The leader is in the ISR, and the ISR holds only unfenced brokers that are not stopping.
//   - No member of the ISR is less sick than the leader.
//   - Every member of the ISR and of the ELR holds the whole committed log. The ELR is therefore emptied as soon as the ISR
//     reaches MinISR, when the high watermark can move again.
//   - Any leader from outside those two sets is recorded in LossyEpoch.
//   - The partition epoch rises at every change, and the leader epoch at every change of leader.
//
// Read partition.go first: every change to a partition goes through its function update. Then Fence in brokers.go and
// chooseLeader in election.go show how a failed leader is replaced, and admin.go leads to the files for Kafka's admin APIs.
package controller

// Package health is the one place that judges a cluster's state. It is not a supported API.
//
// The command line gathers a Cluster over the client port, and the console and the metrics gather one over the peer port.
// All three show Cluster.Findings, and the alert rules read those metrics, so no two views can disagree about the same facts.
// Something that could not be found out is a finding too, and never passes for good health.
//
// The package does no I/O and takes no locks. Read health.go first. Then report.go has what each broker says of itself.
package health

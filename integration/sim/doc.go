// Package sim tests whole clusters on a fake disk and network, under virtual
// time. Its tests need the build tag synctests.
//
// Each test starts real brokers, breaks something, heals the cluster, reads
// every replica and hands the result to package history. A seed repeats the
// faults of a random schedule but not the order in which goroutines run, so a
// failure keeps the brokers' logs.
//
// # Adding a scenario
//
// Put it in the file for its subject, or in a new one that begins with the line "//go:build synctests". Name it for the rule that
// it shows, and bring about the dangerous state step by step:
//
//	func TestAcknowledgedWriteOutlivesItsLeader(t *testing.T) {
//		simulate(t, nil, func(c *cluster, a, b, z *node) {
//			p := c.createPartition("t", nil, a, b, z) // The first replica leads.
//			c.newProducer().write(p, "key")
//			a.kill()
//			c.awaitLeader(p, b, z)
//		})
//	}
//
// The test need not look for its record. The harness's clients note all that they send and read in a history, and when the
// function returns, simulate heals the cluster and checks every replica against that history. So assert only what is particular
// to the scenario, such as that the fault really struck. Then break the rule in the broker, and see the test fail.
//
//	go test -tags synctests ./integration/sim -run OutlivesItsLeader -count 20
//
// Time is virtual and passes only while every goroutine waits, so time.Sleep is cheap and exact. Still, wait for a state with
// cluster.eventually, and show that a state lasts with cluster.throughout. A goroutine that waits for a mutex or a real socket
// stops the clock. Start goroutines with cluster.background, so that they end with the test, and keep t.Run outside simulate.
//
// # The harness
//
// Read cluster_test.go first.
//
//	cluster_test.go          simulate, healing, waiting and asserting
//	node_test.go             a machine and its faults: kills, power cuts, pauses, wiped and failing disks
//	wire_test.go             holding, dropping or resetting chosen requests on the network
//	admin_test.go            topics, leaders, ISRs and the quorum, through admin requests
//	disk_test.go             what a node's files hold
//	producer_client_test.go  a producer whose every attempt the test decides
//	group_client_test.go     the same for a consumer group
//	load_test.go             franz-go clients that work in the background
//	bucket_test.go           the fake object store's faults, restores, and the check of the bucket
//	audit_test.go            the check at the end of every test
//	mirror_pair_test.go      a second cluster that mirrors the first
//	fault_test.go            the faults that random schedules draw
//	schedule_test.go         the random schedules themselves
//	scale_test.go            what a broker spends in a small cluster and in a large one
//	mutants_test.go          broken brokers, which those schedules must expose
//
// See also docs/fault-testing.md.
//
// This package is not a supported API.
package sim

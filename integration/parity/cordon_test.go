//go:build parity

package parity

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// cordoning covers cordoned.log.dirs (KIP-1066) on the last of three brokers.
func cordoning(s *script) {
	const setting = "cordoned.log.dirs"
	on, off := s.create(placed(s.name("on"), []int32{3, 1, 2})), s.create(placed(s.name("off"), []int32{1}))
	s.conn = s.node(3)
	dir := s.logDir(s.conn)
	// Kafka's controller hears of a cordon in the broker's next heartbeat.
	untilPlaced := func(want bool) {
		s.until("the controller knows", func() bool {
			probe := createTopics(newTopic(s.name("probe"), 1, 3))
			probe.ValidateOnly = true
			return (len(s.errorsIn(s.peek(s.conn, probe))) == 0) == want
		})
	}

	s.do("another directory", alter(brokerResource, "3", set(setting, "/nowhere")))
	s.do("all and one", alter(brokerResource, "3", set(setting, "*,"+dir)))
	s.do("for every broker", with(alter(brokerResource, "", set(setting, "*")), validating))
	for _, value := range []string{"*", dir} {
		s.must("cordon", alter(brokerResource, "3", set(setting, value)))
		untilPlaced(false)
		s.must("cordoned", describeLogDirs(on, 0))
		s.do("three replicas", createTopics(newTopic(s.name("a"), 1, 3)))
		s.do("by hand", with(createTopics(placed(s.name("b"), []int32{1, 3})), func(r *kmsg.CreateTopicsRequest) { r.ValidateOnly = true }))
		s.do("more partitions", grow(on, 2))
		s.do("more partitions by hand", with(grow(off, 2, []int32{3}), func(r *kmsg.CreatePartitionsRequest) { r.ValidateOnly = true }))
		s.do("move onto it", reassign(off, 0, 1, 3))
		s.do("stay on it", reassign(on, 0, 3, 2, 1))
		s.do("to its directory", alterLogDirs(dir, on, 0))
		s.must("uncordon", alter(brokerResource, "3", set(setting, "")))
		untilPlaced(true)
		s.must("uncordoned", describeLogDirs(on, 0))
	}
}

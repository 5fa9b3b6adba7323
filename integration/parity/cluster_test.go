//go:build parity

package parity

import (
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func clusterScenarios() []scenario {
	return []scenario{
		over("versions", askingVersions, kmsg.ApiVersions),
		over("framing", framing),
		over("cluster", describingCluster, kmsg.DescribeCluster),
		over("quorum", describingQuorum, kmsg.DescribeQuorum),
		over("features", updatingFeatures, kmsg.UpdateFeatures),
		over("log-dirs", describingLogDirs, kmsg.DescribeLogDirs),
		over("alter-log-dirs", alteringLogDirs, kmsg.AlterReplicaLogDirs),
		over("coordinator", findingCoordinators, kmsg.FindCoordinator),
		over("unregister", func(s *script) { s.do("unknown", &kmsg.UnregisterBrokerRequest{BrokerID: 7}) }),
	}
}

func apiVersions(name, version string, clusterID *string, node int32) *kmsg.ApiVersionsRequest {
	return &kmsg.ApiVersionsRequest{ClientSoftwareName: name, ClientSoftwareVersion: version, ClusterID: clusterID, NodeID: node}
}

func askingVersions(s *script) {
	s.must("plain", apiVersions("parity", "1.0-a", nil, -1))
	if s.version(kmsg.ApiVersions) >= 3 {
		for _, name := range []string{"", "a b", "-a", "a.", "a_b", "é"} {
			s.do("name "+name, apiVersions(name, "1", nil, -1))
			s.do("version "+name, apiVersions("a", name, nil, -1))
		}
	}
	if s.version(kmsg.ApiVersions) >= 5 {
		cluster := s.peek(s.conn, metadata()).(*kmsg.MetadataResponse).ClusterID
		s.must("the right broker", apiVersions("a", "1", cluster, 1))
		s.do("another broker", apiVersions("a", "1", cluster, 2))
		s.do("another cluster", apiVersions("a", "1", new("other"), 1))
		s.do("only a cluster", apiVersions("a", "1", cluster, -1))
		s.do("only a broker", apiVersions("a", "1", nil, 1))
	}
}

// raw sends bytes as one frame, and records the reply as resp.
func (s *script) raw(label string, frame []byte, resp kmsg.Response) {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	err := s.write(frame)
	if err == nil {
		err = s.read(frame, resp)
	}
	s.record(label, resp, err)
}

// framing sends what no broker can serve: each API at versions outside its range, and with its last byte missing.
func framing(s *script) {
	for _, key := range s.side.keys() {
		req := kmsg.RequestForKey(key.Int16())
		req.SetVersion(s.version(key))
		if key != kmsg.ApiVersions {
			frame := s.frame(req)
			s.raw("cut short", frame[:len(frame)-1], req.ResponseKind())
		}
		for _, version := range []int16{-1, 99} {
			frame := s.frame(req)
			binary.BigEndian.PutUint16(frame[6:], uint16(version))
			s.raw(fmt.Sprint("version ", version), frame, kmsg.ResponseForKey(key.Int16()))
		}
	}
	for _, key := range []uint16{4, 52, 56, 62, 67, 999} { // removed, for controllers only, and unknown
		frame := s.frame(metadata())
		binary.BigEndian.PutUint16(frame[4:], key)
		s.raw(fmt.Sprint("key ", key), frame, &kmsg.MetadataResponse{})
	}
	req := findCoordinator(0, "g")
	s.raw("trailing bytes", append(s.frame(req), 1, 2, 3), req.ResponseKind())
	req.Version = s.version(kmsg.FindCoordinator)
	req.UnknownTags.Set(77, []byte("x"))
	s.raw("unknown tag", s.frame(req), req.ResponseKind())
	s.raw("no client ID", kmsg.NewRequestFormatter().AppendRequest(nil, req, 5), req.ResponseKind())
}

func describingCluster(s *script) {
	s.must("plain", &kmsg.DescribeClusterRequest{EndpointType: 1})
	s.must("everything", &kmsg.DescribeClusterRequest{
		EndpointType: 1, IncludeClusterAuthorizedOperations: true, IncludeFencedBrokers: true,
	})
	for _, endpoint := range []int8{0, 2, 3} {
		s.do(fmt.Sprint("endpoint ", endpoint), &kmsg.DescribeClusterRequest{EndpointType: endpoint})
	}
}

func describingQuorum(s *script) {
	s.must("plain", describeQuorum("__cluster_metadata", 0))
	s.do("other partition", describeQuorum("__cluster_metadata", 1))
	s.do("other topic", describeQuorum("a", 0))
	s.do("nothing", &kmsg.DescribeQuorumRequest{})
}

func updatingFeatures(s *script) {
	s.must("same level", updateFeature("transaction.version", 2, upgrade))
	s.do("too high", updateFeature("transaction.version", 9, upgrade))
	s.do("lower without leave", updateFeature("transaction.version", 1, upgrade))
	s.do("negative", updateFeature("group.version", -1, safeDowngrade))
	s.do("unknown", updateFeature("nonsense", 1, upgrade))
	s.do("unknown, off", updateFeature("nonsense", 0, safeDowngrade))
	s.do("no name", updateFeature("", 1, upgrade))
	s.do("nothing", &kmsg.UpdateFeaturesRequest{TimeoutMillis: timeoutMs})
	s.do("good and bad", with(updateFeature("group.version", 1, upgrade), func(r *kmsg.UpdateFeaturesRequest) {
		r.FeatureUpdates = append(r.FeatureUpdates, updateFeature("nonsense", 1, upgrade).FeatureUpdates...)
	}))
	if s.version(kmsg.UpdateFeatures) >= 1 {
		s.do("unknown type", updateFeature("group.version", 1, 0))
		s.do("validate a downgrade",
			with(updateFeature("transaction.version", 1, safeDowngrade), func(r *kmsg.UpdateFeaturesRequest) { r.ValidateOnly = true }))
	}
}

func describingLogDirs(s *script) {
	a := s.topic("a", 2)
	s.must("write", s.produce(a, 1, plain(3)))
	s.must("all", &kmsg.DescribeLogDirsRequest{})
	s.must("some", describeLogDirs(a, 1, 1, 9))
	s.must("no partitions", describeLogDirs(a))
	s.must("unknown", describeLogDirs(s.name("none"), 0))
	s.must("empty list", &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}})
}

func alteringLogDirs(s *script) {
	a, dir := s.topic("a", 2), s.logDir(s.conn)
	s.must("where it is", alterLogDirs(dir, a, 0, 1))
	s.must("twice", alterLogDirs(dir, a, 0, 0))
	s.do("another directory", alterLogDirs("/nowhere", a, 0))
	s.do("another spelling", alterLogDirs(dir+"/", a, 0))
	s.do("unknown partition", alterLogDirs(dir, a, 9))
	s.do("unknown topic", alterLogDirs(dir, s.name("none"), 0))
	s.do("two directories", with(alterLogDirs("/nowhere", a, 0), func(r *kmsg.AlterReplicaLogDirsRequest) {
		r.Dirs = append(r.Dirs, alterLogDirs(dir, a, 0).Dirs...)
	}))
	s.must("no partitions", alterLogDirs(dir, a))
	s.must("empty list", &kmsg.AlterReplicaLogDirsRequest{})
}

// logDir returns the data directory of the broker at the other end of c.
func (s *script) logDir(c *conn) string {
	return s.peek(c, &kmsg.DescribeLogDirsRequest{}).(*kmsg.DescribeLogDirsResponse).Dirs[0].Dir
}

func findingCoordinators(s *script) {
	s.must("group", findCoordinator(0, "g", "h", "g"))
	s.must("transaction", findCoordinator(1, "t"))
	s.do("no group", findCoordinator(0, ""))
	s.do("no transaction", findCoordinator(1, ""))
	s.do("bad share key", findCoordinator(2, "g"))
	s.do("unknown type", findCoordinator(9, "g"))
	s.do("no keys", &kmsg.FindCoordinatorRequest{})
}

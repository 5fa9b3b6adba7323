package controller

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

// cluster commits decisions as Raft would: encoded, one at a time.
type cluster struct {
	t        failer
	img      *image.Image
	settings *config.Broker
	ends     LogEnds
	racks    map[int32]string
	serial   uint64
}

// stop is how a broker's previous run ended.
type stop int

const (
	clean stop = iota
	unclean
	wiped
)

// newCluster starts brokers 1 to n, all voters. settings are "key=value".
func newCluster(t failer, n int32, settings ...string) *cluster {
	values := map[string]string{}
	for _, s := range settings {
		key, value, _ := strings.Cut(s, "=")
		values[key] = value
	}
	c := &cluster{t: t, img: image.Empty()}
	var err error
	c.settings, _, err = config.Load(config.FromMap(values))
	if err != nil {
		t.Fatalf("settings: %v", err)
	}
	var voters []int32
	for id := range n {
		voters = append(voters, id+1)
	}
	c.init(voters...)
	for _, id := range voters {
		c.start(id, unclean)
	}
	return c
}

func (c *cluster) init(voters ...int32) {
	c.commit(Init(c.img, Setup{"cluster", voters, c.settings, image.SupportedFeatures()}), nil)
}

func (c *cluster) commit(records []image.Record, err error) {
	c.t.Helper()
	if err == nil && len(records) > 0 {
		c.img, err = c.img.Apply(c.img.Index()+1, 1, image.Command{Base: c.img.Index(), Term: 1, Records: records}.Encode())
	}
	if err == nil {
		err = c.img.CheckFormatLevel(records)
	}
	if err != nil {
		c.t.Fatalf("commit: %v", err)
	}
}

func (c *cluster) newID() (id [16]byte) {
	c.serial++
	binary.BigEndian.PutUint64(id[:], c.serial)
	return id
}

func (c *cluster) member(id int32) Member { return Member{id, c.img.Broker(id).Epoch} }

func (c *cluster) registration(id int32, how stop) Registration {
	r := Registration{
		ID: id, Incarnation: c.newID(), DirectoryID: c.newID(), PreviousEpoch: -1, Rack: c.racks[id], Features: image.SupportedFeatures(),
	}
	if old := c.img.Broker(id); old != nil && how != wiped {
		r.DirectoryID, r.ClusterID = old.DirectoryID, "cluster"
		if how == clean {
			r.PreviousEpoch = old.Epoch
		}
	}
	return r
}

func (c *cluster) register(r Registration) {
	c.t.Helper()
	records, _, err := Register(c.img, r)
	c.commit(records, err)
}

func (c *cluster) start(id int32, how stop) {
	c.t.Helper()
	c.register(c.registration(id, how))
	c.commit(Unfence(c.img, c.member(id)))
}

func (c *cluster) fence(ids ...int32) {
	for _, id := range ids {
		c.commit(Fence(c.img, c.member(id)))
	}
}

func (c *cluster) reconcile() { c.commit(Reconcile(c.img, c.settings), nil) }

func ask[R kmsg.Response](c *cluster, req kmsg.Request) R {
	c.t.Helper()
	req.SetVersion(req.MaxVersion())
	records, resp, err := Admin(c.img, c.settings, c.newID(), req)
	c.commit(records, err)
	return resp.(R)
}

func (c *cluster) createTopic(t kmsg.CreateTopicsRequestTopic) int16 {
	return ask[*kmsg.CreateTopicsResponse](c, &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{t}}).Topics[0].ErrorCode
}

func sized(name string, partitions int32, factor int16) kmsg.CreateTopicsRequestTopic {
	return kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: factor}
}

func assigned(name string, partitions ...[]int32) kmsg.CreateTopicsRequestTopic {
	t := sized(name, -1, -1)
	for i, replicas := range partitions {
		partition := kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: replicas}
		t.ReplicaAssignment = append(t.ReplicaAssignment, partition)
	}
	return t
}

// Most scripts follow the one partition of topic "t".

func (c *cluster) withPartition(replicas ...int32) *cluster {
	c.t.Helper()
	c.code(c.createTopic(assigned("t", replicas)), nil)
	return c
}

func (c *cluster) p() *image.Partition { return c.img.Topic("t").Partitions[0] }

func (c *cluster) ref() PartitionRef { return PartitionRef{TopicID: c.img.Topic("t").ID} }

func (c *cluster) proposal(isr ...int32) ISRChange {
	change := ISRChange{TopicID: c.ref().TopicID, LeaderEpoch: c.p().LeaderEpoch, PartitionEpoch: c.p().PartitionEpoch}
	for _, id := range isr {
		change.ISR = append(change.ISR, c.member(id))
	}
	return change
}

func (c *cluster) setISR(isr ...int32) {
	c.commit(AlterISR(c.img, c.member(c.p().Leader), []ISRChange{c.proposal(isr...)}))
}

func (c *cluster) report(id, lastEpoch int32, end int64) {
	c.commit(c.ends.Report(c.img, c.member(id), []LogEnd{{c.ref().TopicID, 0, c.p().LeaderEpoch, lastEpoch, end}}))
}

func (c *cluster) reassign(replicas ...int32) int16 {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{
		{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}}},
	}
	return ask[*kmsg.AlterPartitionAssignmentsResponse](c, req).Topics[0].Partitions[0].ErrorCode
}

func (c *cluster) elect(kind int8) int16 {
	req := &kmsg.ElectLeadersRequest{ElectionType: kind, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "t", Partitions: []int32{0}}}}
	return ask[*kmsg.ElectLeadersResponse](c, req).Topics[0].Partitions[0].ErrorCode
}

func (c *cluster) unregister(id int32) int16 {
	return ask[*kmsg.UnregisterBrokerResponse](c, &kmsg.UnregisterBrokerRequest{BrokerID: id}).ErrorCode
}

func (c *cluster) edit(kind image.ConfigKind, name string, op kmsg.IncrementalAlterConfigOp, key, value string) int16 {
	resource := configEdits{
		ResourceType: kmsg.ConfigResourceType(kind), ResourceName: name, Configs: []configEdit{{Name: key, Op: op, Value: &value}},
	}
	req := &kmsg.IncrementalAlterConfigsRequest{Resources: []configEdits{resource}}
	return ask[*kmsg.IncrementalAlterConfigsResponse](c, req).Resources[0].ErrorCode
}

func (c *cluster) set(kind image.ConfigKind, name, key, value string) int16 {
	return c.edit(kind, name, kmsg.IncrementalAlterConfigOpSet, key, value)
}

// want compares the partition with "leader@epoch isr[...]", followed by whichever other lists are not empty.
func (c *cluster) want(state string) {
	c.t.Helper()
	p := c.p()
	got := fmt.Sprintf("%d@%d isr%v", p.Leader, p.LeaderEpoch, p.ISR)
	for i, ids := range [][]int32{p.ELR, p.LastKnownELR, p.Adding, p.Removing} {
		if len(ids) > 0 {
			got += fmt.Sprintf(" %s%v", []string{"elr", "last", "adding", "removing"}[i], ids)
		}
	}
	if p.LossyEpoch >= 0 {
		got += fmt.Sprintf(" lossy@%d", p.LossyEpoch)
	}
	c.equal(got, state)
}

func (c *cluster) equal(got any, want string) {
	c.t.Helper()
	if fmt.Sprint(got) != want {
		c.t.Fatalf("got %v, want %s", got, want)
	}
}

func (c *cluster) code(got int16, want error) {
	c.t.Helper()
	c.is(kerr.ErrorForCode(got), want)
}

func (c *cluster) is(got, want error) {
	c.t.Helper()
	if !errors.Is(got, want) {
		c.t.Fatalf("got %v, want %v", got, want)
	}
}

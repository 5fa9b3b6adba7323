//go:build parity

package parity

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// script is one play of a scenario against one cluster. Its methods panic when the scenario cannot go on.
type script struct {
	*conn // where requests go; see on

	side   *side
	prefix string // starts the name of all that the scenario creates, and is the same on both sides
	pinned map[kmsg.Key]int16
	rand   *rand.Rand // seeded alike on both sides

	masks    *masks
	steps    []step
	topicIDs map[string][16]byte
	conns    []*conn
	admins   []*conn // one to each node, with every right
	barriers int
}

// step is one line of a transcript.
type step struct {
	label   string
	key     kmsg.Key
	version int16
	fields  fields
	codes   []int16 // the errors in the reply
	closed  bool
}

func (s *script) name(suffix string) string { return s.prefix + suffix }

func (s *script) dial(addr, clientID string) *conn {
	c := &conn{addr: addr, clientID: clientID}
	s.conns = append(s.conns, c)
	return c
}

// node returns a new connection to the broker with that ID.
func (s *script) node(id int32) *conn { return s.dial(s.side.addrs[id-1], "parity") }

// on sends the requests of f over c.
func (s *script) on(c *conn, f func()) {
	defer func(before *conn) { s.conn = before }(s.conn)
	s.conn = c
	f()
}

// version is the version that the scenario is being played at, or else the newest.
func (s *script) version(key kmsg.Key) int16 {
	if v, ok := s.pinned[key]; ok {
		return v
	}
	return s.side.advertised[key].MaxVersion
}

// at sends the requests of f for one API at another version.
func (s *script) at(key kmsg.Key, version int16, f func()) {
	defer func(before int16) { s.pinned[key] = before }(s.version(key))
	s.pinned[key] = version
	f()
}

// do sends a request and records the reply. If the broker hangs up, that is recorded and the reply is empty.
func (s *script) do(label string, req kmsg.Request) kmsg.Response {
	if produce, ok := req.(*kmsg.ProduceRequest); ok && produce.TransactionID != nil || req.Key() == kmsg.TxnOffsetCommit.Int16() {
		s.side.verifying.Lock()
		defer s.side.verifying.Unlock()
	}
	resp := s.start(label, req).finish()
	s.settleAfter(req)
	return resp
}

// pending is a request whose reply has not been recorded yet.
type pending struct {
	s       *script
	label   string
	version int16
	resp    kmsg.Response
	err     error
	done    chan struct{}
}

// start sends a request that may have to wait. Its connection is busy until finish.
func (s *script) start(label string, req kmsg.Request) *pending {
	key, c := kmsg.Key(req.Key()), s.conn
	p := &pending{s: s, label: label, version: s.version(key), done: make(chan struct{})}
	// What only Klamm still serves is compared with the oldest version that Kafka has.
	req.SetVersion(max(p.version, s.side.oldest[key]))
	go func() {
		defer close(p.done)
		p.resp, p.err = c.exchange(req)
	}()
	return p
}

func (p *pending) answered() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *pending) finish() kmsg.Response {
	<-p.done
	if p.err == nil && p.resp.GetVersion() != p.version {
		p.resp.SetVersion(p.version)
		encoded := p.resp.AppendTo(nil)
		p.resp = kmsg.ResponseForKey(p.resp.Key())
		p.resp.SetVersion(p.version)
		p.err = p.resp.ReadFrom(encoded)
	}
	p.s.record(p.label, p.resp, p.err)
	return p.resp
}

func (s *script) record(label string, resp kmsg.Response, err error) {
	st := step{label: label, key: kmsg.Key(resp.Key()), version: resp.GetVersion()}
	switch {
	case errors.Is(err, errClosed):
		st.closed, st.fields = true, fields{"connection": "closed"}
	case err != nil:
		panic(fmt.Sprintf("%s (%s v%d): %v", label, st.key.Name(), st.version, err))
	default:
		st.fields, st.codes = s.masks.render(resp)
		st.fields["connection"] = "open"
	}
	s.steps = append(s.steps, st)
}

// note records something that the scenario worked out from replies.
func (s *script) note(label string, value any) {
	s.steps = append(s.steps, step{label: label, key: -1, fields: fields{"value": fmt.Sprint(value)}})
}

// must is do for a request that has to succeed, so that a scenario cannot pass by failing alike on both sides.
func (s *script) must(label string, req kmsg.Request) kmsg.Response {
	resp := s.do(label, req)
	if !s.lastSucceeded() {
		panic(fmt.Sprint("this must succeed: ", s.steps[len(s.steps)-1]))
	}
	return resp
}

// peek sends a request at the newest version, and records nothing.
func (s *script) peek(c *conn, req kmsg.Request) kmsg.Response {
	req.SetVersion(s.side.advertised[kmsg.Key(req.Key())].MaxVersion)
	resp, err := c.exchange(req)
	if err != nil {
		panic(fmt.Sprintf("%s: %v", kmsg.NameForKey(req.Key()), err))
	}
	return resp
}

func (s *script) errorsIn(resp kmsg.Response) []int16 {
	_, codes := newMasks(s.prefix).render(resp)
	return codes
}

func (s *script) until(what string, holds func() bool) {
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			panic("gave up waiting until " + what)
		}
		time.Sleep(pause)
	}
}

// settleAfter waits for what a request goes on doing after its reply.
func (s *script) settleAfter(req kmsg.Request) {
	if last := s.steps[len(s.steps)-1]; last.closed {
		return
	}
	switch req := req.(type) {
	case *kmsg.CreateTopicsRequest, *kmsg.DeleteTopicsRequest, *kmsg.CreatePartitionsRequest, *kmsg.AlterConfigsRequest,
		*kmsg.IncrementalAlterConfigsRequest, *kmsg.ElectLeadersRequest, *kmsg.AlterPartitionAssignmentsRequest,
		*kmsg.CreateACLsRequest, *kmsg.DeleteACLsRequest, *kmsg.AlterUserSCRAMCredentialsRequest, *kmsg.AlterClientQuotasRequest,
		*kmsg.UnregisterBrokerRequest:
		s.settleMetadata()
	case *kmsg.EndTxnRequest:
		s.settleTransaction(req.TransactionalID)
	case *kmsg.InitProducerIDRequest:
		if req.TransactionalID != nil {
			s.settleTransaction(*req.TransactionalID)
		}
	}
}

// settleMetadata waits until every broker has acted on all changes so far, by making changes of its own and waiting
// to see them. It takes two, as Kafka shows a change before it acts on it. A lone Klamm has to need none.
func (s *script) settleMetadata() {
	if s.side.name == klammSide && len(s.admins) == 1 {
		return
	}
	const setting = "consumer.session.timeout.ms"
	group := "barrier-" + s.prefix
	for range 2 {
		s.barriers++
		value := fmt.Sprint(45000 + s.barriers)
		s.until("the controller takes a change", func() bool {
			return len(s.errorsIn(s.peek(s.admins[0], alter(groupResource, group, set(setting, value))))) == 0
		})
		for _, c := range s.admins {
			s.until("a change of metadata shows", func() bool {
				resp := s.peek(c, describeConfigs(groupResource, group, setting)).(*kmsg.DescribeConfigsResponse)
				return *resp.Resources[0].Configs[0].Value == value
			})
		}
	}
}

func (s *script) settleTransaction(id string) {
	for _, c := range s.admins {
		s.until("the markers are written", func() bool {
			resp := s.peek(c, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}}).(*kmsg.DescribeTransactionsResponse)
			return !strings.HasPrefix(resp.TransactionStates[0].State, "Prepare")
		})
	}
}

// topic creates a topic with settings given as name=value, and returns its name.
func (s *script) topic(suffix string, partitions int32, settings ...string) string {
	return s.create(newTopic(s.name(suffix), partitions, 1, settings...))
}

func (s *script) create(t kmsg.CreateTopicsRequestTopic) string {
	created := s.peek(s.admins[0], createTopics(t)).(*kmsg.CreateTopicsResponse).Topics[0]
	if created.ErrorCode != 0 {
		panic(fmt.Sprintf("create %s: error %d: %s", t.Topic, created.ErrorCode, *created.ErrorMessage))
	}
	s.topicIDs[t.Topic] = created.TopicID
	s.masks.ids[created.TopicID] = "<ID of " + strings.TrimPrefix(t.Topic, s.prefix) + ">"
	s.settleMetadata()
	return t.Topic
}

// id returns the ID of a topic that the scenario made, and for any other name an ID that no topic has.
func (s *script) id(topic string) [16]byte {
	id, ok := s.topicIDs[topic]
	if !ok && topic != "" {
		copy(id[:], "?"+strings.TrimPrefix(topic, s.prefix))
		s.masks.ids[id] = "<unknown ID of " + strings.TrimPrefix(topic, s.prefix) + ">"
	}
	return id
}

// cleanUp leaves little behind in a Kafka that outlives the test.
func (s *script) cleanUp() {
	var names []string
	for _, t := range s.peek(s.admins[0], &kmsg.MetadataRequest{}).(*kmsg.MetadataResponse).Topics {
		if strings.HasPrefix(*t.Topic, s.prefix) {
			names = append(names, *t.Topic)
		}
	}
	s.peek(s.admins[0], deleteTopics(names...))
	s.peek(s.admins[0], replaceConfigs(groupResource, "barrier-"+s.prefix))
}

// with changes a request on its way to do.
func with[R any](req R, change func(R)) R {
	change(req)
	return req
}

// pick chooses at random; a choice that is listed twice is twice as likely.
func pick[T any](s *script, choices ...T) T { return choices[s.rand.IntN(len(choices))] }

func (s *script) oneIn(n int) bool { return s.rand.IntN(n) == 0 }

func (s *script) lastSucceeded() bool { return len(s.steps[len(s.steps)-1].outcomes()) == 0 }

// noteEach records a value for each key, in one step.
func (s *script) noteEach(label string, keys, values []string) {
	st := step{label: label, key: -1, fields: fields{}}
	for i, key := range keys {
		st.fields[fmt.Sprintf("%q", key)] = values[i]
	}
	s.steps = append(s.steps, st)
}

// settingsOf names the settings of a resource that both brokers report.
func (s *script) settingsOf(k kind, name string) (names []string) {
	counts := map[string]int{}
	for _, sd := range []*side{s.side, s.side.other} {
		c := s.dial(sd.addrs[0], "parity")
		c.login = s.admins[0].login
		if k == topicResource {
			name = "__consumer_offsets" // which both have
		}
		for _, setting := range s.peek(c, describeConfigs(k, name)).(*kmsg.DescribeConfigsResponse).Resources[0].Configs {
			counts[setting.Name]++
			if counts[setting.Name] == 2 {
				names = append(names, setting.Name)
			}
		}
	}
	slices.Sort(names)
	return names
}

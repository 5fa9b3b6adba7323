//go:build parity

package parity

import (
	"cmp"
	crand "crypto/rand"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/process"
)

const (
	kafkaSide = "Kafka"
	klammSide = "Klamm"
)

// side is one of the two clusters.
type side struct {
	name       string
	addrs      []string
	saslAddr   string
	other      *side
	cluster    *process.Cluster                            // nil for a Kafka that was already running
	advertised map[kmsg.Key]kmsg.ApiVersionsResponseApiKey // by Klamm, on both sides
	oldest     map[kmsg.Key]int16                          // by this side

	// verifying is held by a request that makes a broker ask a transaction's coordinator. Kafka sends those
	// questions in batches, and words all the answers for the version of the batch's first request.
	verifying sync.Mutex
}

func (sd *side) keys() []kmsg.Key { return slices.Sorted(maps.Keys(sd.advertised)) }

// first is the oldest version that works. Produce is advertised from 0 all the same; see oldProduce.
func (sd *side) first(key kmsg.Key) int16 {
	if key == kmsg.Produce {
		return 3
	}
	return sd.advertised[key].MinVersion
}

// scenario is played once for each version of its APIs: all at their oldest, then each one higher, and so on.
type scenario struct {
	name  string
	play  func(*script)
	apis  []kmsg.Key
	seeds int  // if set, it is played this many times, and reported only up to its first difference
	alone bool // it changes or reads what the whole cluster shares
}

func over(name string, play func(*script), apis ...kmsg.Key) scenario {
	return scenario{name: name, play: play, apis: apis}
}

func alone(sc scenario) scenario {
	sc.alone = true
	return sc
}

// pair is a Kafka cluster and a Klamm cluster with the same settings.
type pair struct {
	kafka, klamm *side
	seen         *coverage
}

func newPair(t *testing.T, seen *coverage, kafka, klamm *side) *pair {
	for _, sd := range []*side{klamm, kafka} {
		if sd.cluster != nil {
			sd.addrs = sd.cluster.Addrs()
		}
		c := conn{addr: sd.addrs[0]}
		resp, err := c.exchange(kmsg.NewPtrApiVersionsRequest())
		c.close()
		if err != nil {
			t.Fatal(err)
		}
		sd.advertised, sd.oldest = map[kmsg.Key]kmsg.ApiVersionsResponseApiKey{}, map[kmsg.Key]int16{}
		for _, api := range resp.(*kmsg.ApiVersionsResponse).ApiKeys {
			sd.advertised[kmsg.Key(api.ApiKey)], sd.oldest[kmsg.Key(api.ApiKey)] = api, api.MinVersion
		}
	}
	kafka.advertised, kafka.other, klamm.other = klamm.advertised, klamm, kafka
	seen.expect(klamm.advertised)
	p := &pair{kafka, klamm, seen}
	p.compare(t, scenario{play: warmUp}, nil)
	return p
}

// warmUp waits until every coordinator has loaded, and producer IDs are at hand.
func warmUp(s *script) {
	for _, coordinatorType := range []int8{0, 1} {
		s.until("there is a coordinator", func() bool {
			return len(s.errorsIn(s.peek(s.admins[0], findCoordinator(coordinatorType, "a", "b", "c")))) == 0
		})
	}
	s.settleMetadata()
	t := s.topic("t", 1)
	for i := range 9 { // enough to reach each partition of Kafka's share state
		req := startShares(s.name(fmt.Sprint(i)), t, 0, 0)
		s.until("share state can be stored", func() bool {
			return len(s.errorsIn(s.peek(s.node(s.coordinator(0, req.GroupID)), req))) == 0
		})
	}
	for _, c := range s.admins {
		for _, req := range []kmsg.Request{
			kmsg.NewPtrListGroupsRequest(), kmsg.NewPtrListTransactionsRequest(), kmsg.NewPtrInitProducerIDRequest(),
		} {
			s.until("the coordinators have loaded", func() bool { return len(s.errorsIn(s.peek(c, req))) == 0 })
		}
	}
}

func (p *pair) run(t *testing.T, scenarios ...[]scenario) {
	// Scenarios mostly wait, so more run at once than there are cores.
	slots := make(chan struct{}, 12)
	var running sync.WaitGroup
	all := slices.Concat(scenarios...)
	for _, exclusive := range []bool{false, true} {
		for _, sc := range all {
			if sc.alone != exclusive {
				continue
			}
			for name, pinned := range p.plays(sc) {
				slots <- struct{}{}
				running.Go(func() {
					defer func() { <-slots }()
					t.Run(name, func(t *testing.T) { p.compare(t, sc, pinned) })
				})
				if exclusive {
					running.Wait()
				}
			}
		}
		running.Wait()
	}
}

func (p *pair) plays(sc scenario) map[string]map[kmsg.Key]int16 {
	plays := map[string]map[kmsg.Key]int16{}
	for i := range sc.seeds {
		plays[fmt.Sprintf("%s-seed%s.%d", sc.name, cmp.Or(os.Getenv("PARITY_SEED"), "0"), i)] = nil
	}
	for i, more := int16(0), sc.seeds == 0; more; i++ {
		name, pinned := sc.name, map[kmsg.Key]int16{}
		more = false
		for _, key := range sc.apis {
			api := p.klamm.advertised[key]
			pinned[key] = min(p.klamm.first(key)+i, api.MaxVersion)
			more = more || pinned[key] < api.MaxVersion
			name += fmt.Sprint("-v", pinned[key])
		}
		plays[name] = pinned
	}
	return plays
}

func (p *pair) compare(t *testing.T, sc scenario, pinned map[kmsg.Key]int16) {
	prefix := "parity-" + strings.ToLower(crand.Text()[:6]) + "-"
	if sc.alone {
		prefix = "parity-alone-" // so that the same coordinators are chosen in every run
	}
	var want, got []step
	var sides sync.WaitGroup
	sides.Go(func() { want = p.kafka.play(t, sc, prefix, pinned) })
	sides.Go(func() { got = p.klamm.play(t, sc, prefix, pinned) })
	sides.Wait()
	for i := range min(len(want), len(got)) {
		w, g := want[i], got[i]
		if w.label != g.label {
			t.Fatalf("step %d is %q on Kafka, but %q on Klamm", i, w.label, g.label)
		}
		if testing.Verbose() || sc.seeds > 0 {
			t.Log(w)
		}
		p.seen.add(w)
		if differences := p.seen.unintended(w, g); len(differences) > 0 {
			t.Errorf("%v:\n%s", w, strings.Join(differences, "\n"))
			if sc.seeds > 0 {
				return
			}
		}
	}
	if len(want) != len(got) {
		t.Errorf("Kafka went through %d steps, and Klamm through %d", len(want), len(got))
	}
}

func (sd *side) play(t *testing.T, sc scenario, prefix string, pinned map[kmsg.Key]int16) (steps []step) {
	seed := fnv.New64()
	seed.Write([]byte(t.Name()))
	s := &script{
		side: sd, prefix: prefix, pinned: map[kmsg.Key]int16{}, rand: rand.New(rand.NewPCG(seed.Sum64(), 0)),
		masks: newMasks(prefix), topicIDs: map[string][16]byte{},
	}
	maps.Copy(s.pinned, pinned)
	for _, addr := range sd.addrs {
		s.admins = append(s.admins, s.dial(addr, "parity"))
	}
	s.conn = s.node(1)
	for _, f := range []func(*script){sc.play, (*script).cleanUp} {
		func() {
			defer func() {
				switch cause := recover().(type) {
				case nil:
				case string:
					t.Errorf("%s, after %d steps: %s", sd.name, len(s.steps), cause)
				default:
					t.Errorf("%s, after %d steps: %v\n%s", sd.name, len(s.steps), cause, debug.Stack())
				}
			}()
			f(s)
		}()
	}
	for _, c := range s.conns {
		c.close()
	}
	return s.steps
}

func (st step) String() string {
	if st.key < 0 {
		return fmt.Sprintf("%s: %s", st.label, st.fields["value"])
	}
	return fmt.Sprintf("%s v%d: %s %v", st.key.Name(), st.version, st.label, st.outcomes())
}

// outcomes names the errors of a step; it is empty after a success.
func (st step) outcomes() (names []string) {
	if st.closed {
		return []string{"(closed)"}
	}
	for _, code := range st.codes {
		names = append(names, kerr.TypedErrorForCode(code).Message)
	}
	return names
}

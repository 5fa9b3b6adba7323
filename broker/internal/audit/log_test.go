package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/ocsf"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// fixture is a Log with a topic in memory, which fails while it is down.
type fixture struct {
	*Log
	logged strings.Builder

	mu     sync.Mutex
	down   bool
	events []ocsf.Event
}

func run(t *testing.T, change func(*config.Audit), test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		settings, f := config.Defaults().Audit(), new(fixture)
		settings.Enable = true
		change(&settings)
		log := zerolog.New(zerolog.SyncWriter(&f.logged))
		f.Log = New(Options{Settings: settings, SuperUsers: []string{"User:root"}, Clock: clock.New(time.Now), Log: log})
		f.Start(f.appendBatch)
		defer f.Close(false)
		f.written()
		test(t, f)
	})
}

func (f *fixture) appendBatch(_ context.Context, b batch.Batch) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.down {
		return kerr.LeaderNotAvailable
	}
	return b.Each(func(r batch.Record) error {
		f.events = append(f.events, ocsf.Event{})
		return json.Unmarshal(r.Value, &f.events[len(f.events)-1])
	})
}

func (f *fixture) setDown(down bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.down = down
}

// written lets the writer do all that it can, and returns the events that have arrived since the last call.
func (f *fixture) written() []ocsf.Event {
	time.Sleep(time.Minute)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	events := f.events
	f.events = nil
	return events
}

func user(name string) Actor {
	return Actor{Principal: "User:" + name, Address: netip.MustParseAddr("::ffff:10.0.0.7")}
}

func topic(name string) Resource { return Resource{Type: "topic", Name: name} }

func (f *fixture) deleteTopic(name, by string) error {
	return f.Change(user(by), "DeleteTopics", topic(name), func() error { return nil })
}

func TestRefusalsFoldAndChangesDoNot(t *testing.T) {
	run(t, func(*config.Audit) {}, func(t *testing.T, f *fixture) {
		for range 50 {
			f.Deny(user("bob"), "Fetch", topic("orders"))
			time.Sleep(time.Millisecond)
		}
		events := f.written()
		if len(events) != 1 || events[0].Count != 50 || events[0].EndTime-events[0].StartTime != 49 || events[0].Source.IP != "10.0.0.7" {
			t.Errorf("the refusals became %+v", events)
		}

		_, _ = f.deleteTopic("orders", "alice"), f.deleteTopic("orders", "alice")
		if events := f.written(); len(events) != 2 || events[0].TypeUID != 600304 || events[0].Status != "Success" {
			t.Errorf("the changes became %+v", events)
		}
	})
}

func TestOneAddressCannotFillTheQueue(t *testing.T) {
	run(t, func(*config.Audit) {}, func(t *testing.T, f *fixture) {
		const attempts = 3 * maxFailedLoginsPerAddress
		for i := range attempts {
			_ = f.Login(user(fmt.Sprint(i, strings.Repeat("x", 9000))), "PLAIN", errors.New("refused"))
		}
		events := f.written()
		if len(events) != maxFailedLoginsPerAddress+1 || len(events[0].User.Name) > maxNameBytes {
			t.Fatalf("%d events, the first for a name of %d bytes", len(events), len(events[0].User.Name))
		}
		if rest := events[maxFailedLoginsPerAddress]; rest.Count != attempts-maxFailedLoginsPerAddress || rest.Source.IP != "10.0.0.7" {
			t.Errorf("the rest became %+v", rest)
		}
	})
}

func TestAnAddressGetsNoNewRationWithEachWrite(t *testing.T) {
	run(t, func(*config.Audit) {}, func(t *testing.T, f *fixture) {
		for i := range maxFailedLoginsPerAddress + 10 {
			_ = f.Login(user(fmt.Sprint("guess", i)), "PLAIN", errors.New("refused"))
			time.Sleep(30 * time.Millisecond)
		}
		if named := strings.Count(fmt.Sprint(f.written()), "{guess"); named != 2*maxFailedLoginsPerAddress {
			t.Errorf("the name is there %d times, as the user and as the actor", named)
		}
		_ = f.Login(user("later"), "PLAIN", errors.New("refused"))
		if events := f.written(); len(events) != 1 || events[0].User.Name != "later" {
			t.Errorf("a minute later: %+v", events)
		}
	})
}

func TestClientsWithoutRightsStopNobodyWhileTheTopicIsDown(t *testing.T) {
	numbered := func(i int) Actor {
		return Actor{Principal: "User:bob", Address: netip.AddrFrom4([4]byte{10, 1, byte(i >> 8), byte(i)}), ClientID: fmt.Sprint(i)}
	}
	for name, cause := range map[string]func(*fixture, Actor){
		"failed logins":  func(f *fixture, a Actor) { _ = f.Login(a, "PLAIN", errors.New("refused")) },
		"denials":        func(f *fixture, a Actor) { f.Deny(a, "Fetch", topic("orders")) },
		"failed changes": func(f *fixture, a Actor) { f.Record(Event{Type: Management, Actor: a, Status: ocsf.StatusFailure}) },
		"commits":        func(f *fixture, a Actor) { f.Record(Event{Type: Management, Actor: a, Routine: true}) },
		"logins": func(f *fixture, a Actor) {
			a.Address = user("bob").Address
			_ = f.Login(a, "PLAIN", nil)
		},
	} {
		run(t, func(s *config.Audit) { s.QueueMaxBytes = 64 << 10 }, func(t *testing.T, f *fixture) {
			f.setDown(true)
			for i := range 500 {
				cause(f, numbered(i))
			}
			if err := errors.Join(f.Login(user("alice"), "PLAIN", nil), f.deleteTopic("orders", "alice")); err != nil {
				t.Errorf("after many %s: %v", name, err)
			}

			f.setDown(false)
			known := int(f.Stats().Dropped)
			for _, e := range f.written() {
				if e.ClassUID != ocsf.ClassApplicationLifecycle {
					known += e.Count
				}
			}
			if known != 502 {
				t.Errorf("of the %s and two more events, %d are recorded or counted as dropped", name, known)
			}
		})
	}
}

// The attributes are those that version 1.0.0 of the schema gives each class.
func TestEventsHaveTheAttributesOfTheirClass(t *testing.T) {
	log := New(Options{NodeID: 7, Settings: config.Audit{Enable: true}})
	for _, c := range []struct {
		event      Event
		has, lacks []string
	}{
		{
			Event{Type: Authenticate, Actor: user("alice"), Operation: Logon, Mechanism: "PLAIN"},
			[]string{`"type_uid":300201`, `"uid":"User:alice","type_id":1`, `"auth_protocol_id":99`, `"dst_endpoint":{"uid":"7"`},
			[]string{`"api"`, `"app"`, `"resources"`},
		},
		{Event{Type: Authenticate, Operation: Logon}, []string{`"user":{"name":"unknown","type_id":0}`}, []string{`"actor"`}},
		{
			Event{Type: Management, Actor: user("alice"), Operation: "CreateTopics"},
			[]string{`"type_uid":600301`, `"api":{"operation":`, `"actor":{"user":`, `"type_id":1`, `"src_endpoint":{"ip":`},
			[]string{`"auth_protocol`, `"app"`},
		},
		{
			Event{Type: lifecycle, Operation: start},
			[]string{`"type_uid":600203`, `"app":{"name":"Klamm","vendor_name":`, `"unmapped":{"event_type":"lifecycle","broker":"7"}`},
			[]string{`_endpoint"`, `"api"`, `"user"`},
		},
	} {
		encoded := string(log.encode(&entry{Event: c.event, count: 1}))
		contains := func(text string) bool { return strings.Contains(encoded, text) }
		if slices.ContainsFunc(c.lacks, contains) || slices.ContainsFunc(c.has, func(text string) bool { return !contains(text) }) {
			t.Errorf("got %s, want %q and not %q", encoded, c.has, c.lacks)
		}
	}
}

func TestExclusionsSpareNoFailedLogin(t *testing.T) {
	exclude := func(s *config.Audit) {
		s.ExcludedPrincipals, s.ExcludedTopics = []string{"User:robot"}, []string{"scratch"}
	}
	run(t, exclude, func(t *testing.T, f *fixture) {
		_, _, _ = f.deleteTopic("orders", "robot"), f.deleteTopic("scratch", "alice"), f.Login(user("robot"), "PLAIN", nil)
		f.Record(Event{Type: Produce, Actor: user("alice")})
		_ = f.Login(user("robot"), "PLAIN", errors.New("refused"))
		if events := f.written(); len(events) != 1 || events[0].TypeUID != 300201 || events[0].StatusID != ocsf.StatusFailure {
			t.Errorf("got %+v", events)
		}
	})
}

func TestFullQueue(t *testing.T) {
	for _, policy := range []string{"reject", "permit"} {
		run(t, func(s *config.Audit) { s.QueueMaxBytes, s.FailurePolicy = 4096, policy }, func(t *testing.T, f *fixture) {
			f.setDown(true)
			served := int64(0)
			for i := range 20 {
				if f.deleteTopic(fmt.Sprint(i), "alice") == nil {
					served++
				}
			}
			for range 20 {
				if err := f.deleteTopic("by-root", "root"); err != nil {
					t.Fatalf("%s: the super user got %v", policy, err)
				}
			}
			f.written()
			stats := f.Stats()
			if (served == 20) != (policy == "permit") || stats.Refused != 20-served || stats.Stalled == 0 || stats.QueueBytes > 3*4096 {
				t.Errorf("%s: %d were served: %+v", policy, served, stats)
			}

			f.setDown(false)
			events := f.written()
			wantGap := fmt.Sprintf(`[{"dropped_events":%d,"refused_requests":%d}]`, stats.Dropped, stats.Refused)
			if int64(len(events)-1)+stats.Dropped != served+20 || string(events[len(events)-1].Unmapped.Details) != wantGap {
				t.Errorf("%s: with %+v, the log has %+v", policy, stats, events)
			}
			ofRoot := strings.Count(fmt.Sprint(events), "by-root") + strings.Count(f.logged.String(), "by-root")
			if ofRoot != 20 || f.deleteTopic("later", "alice") != nil {
				t.Errorf("%s: %d of the super user's changes are known, and the state is %+v", policy, ofRoot, f.Stats())
			}
		})
	}
}

func TestCleanStopIsRecordedOrLogged(t *testing.T) {
	for _, down := range []bool{false, true} {
		run(t, func(*config.Audit) {}, func(t *testing.T, f *fixture) {
			f.setDown(down)
			f.Deny(user("bob"), "Fetch", topic("orders"))
			f.Close(true)
			inTopic, inLog := fmt.Sprint(f.written()), f.logged.String()
			for _, text := range []string{"orders", "the broker stopped"} {
				if strings.Contains(inTopic, text) == down || strings.Contains(inLog, text) != down {
					t.Errorf("down: %t; the topic has %s, and the log %s", down, inTopic, inLog)
				}
			}
		})
	}
}

package broker

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/ocsf"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// audited asks an API at its newest version, with every type of event turned on. It returns the events by type, and the responses.
func (g *guardedBroker) audited(principal string, key int16) (events map[string][]ocsf.Event, responses string) {
	settings := g.static.Audit()
	settings.Enable, settings.EventTypes = true, []string{"management", "denied", "produce", "consume", "describe"}
	handlers := *g.handlers
	handlers.Audit = audit.New(audit.Options{Settings: settings, Clock: g.clock})

	events = map[string][]ocsf.Event{}
	handlers.Audit.Start(func(_ context.Context, b batch.Batch) error {
		return b.Each(func(r batch.Record) error {
			var e ocsf.Event
			if err := json.Unmarshal(r.Value, &e); err != nil {
				g.t.Error(err)
			}
			events[e.Unmapped.EventType] = append(events[e.Unmapped.EventType], e)
			return nil
		})
	})

	table := handlers.Table()
	api := table[slices.IndexFunc(table, func(api server.API) bool { return api.Key == key })]
	handle := api.Handle
	api.Handle = func(ctx context.Context, r *server.Request) server.Reply {
		reply := handle(ctx, r)
		for reply.Pending != nil {
			reply = reply.Pending.Wait(ctx)
		}
		encoded, _ := json.Marshal(reply.Response)
		responses += string(encoded)
		return reply
	}
	var topicID [16]byte
	if topic := g.images.Current().Topic(named); topic != nil {
		topicID = topic.ID
	}
	g.ask(principal, api, api.MaxVersion, topicID)

	g.awaitWritten(handlers.Audit)
	delete(events, "lifecycle")
	return events, responses
}

// awaitWritten stops a log once it is empty, since Close itself waits only for a while.
func (g *guardedBroker) awaitWritten(log *audit.Log) {
	// A change ends the wait for repeats.
	_ = log.Change(audit.Actor{}, "", audit.Resource{}, func() error { return nil })
	for log.Stats().QueueBytes > 0 {
		time.Sleep(time.Millisecond)
	}
	log.Close(false)
}

func isFrom(principal string) func(ocsf.Event) bool {
	return func(e ocsf.Event) bool { return e.Actor.User.UID == principal }
}

// retained changes with the metadata and with the start of every log, but not with what applications write.
func (g *guardedBroker) retained() string {
	var starts []string
	for _, partition := range g.replicas.Load().Partitions() {
		starts = append(starts, fmt.Sprint(partition.ID(), partition.Log().Offsets().Start))
	}
	slices.Sort(starts)
	return fmt.Sprint(g.images.Current().Index(), starts)
}

func TestEveryAPIThatChangesSomethingIsAuditedAsAChange(t *testing.T) {
	g := startGuarded(t)
	g.populate()
	var reads, routine []server.API
	for _, api := range g.apis {
		events, _ := g.audited(superUser, api.Key)
		has := func(eventType string) bool { return slices.ContainsFunc(events[eventType], isFrom(superUser)) }
		switch key := kmsg.Key(api.Key); {
		case key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate:
		case has("management"):
		case has("produce") || has("consume"):
			routine = append(routine, api)
		case has("describe"):
			reads = append(reads, api)
		default:
			t.Errorf("%s is not audited", api.Name())
		}
	}

	// The others are tried on a broker of their own, where no change that has timed out can still be under way.
	g = startGuarded(t)
	g.populate()
	topicID := g.images.Current().Topic(named).ID
	expectSame := func(apis []server.API, state func() string) {
		before := state()
		for _, api := range apis {
			for version := api.MinVersion; version <= api.MaxVersion; version++ {
				g.ask(superUser, api, version, topicID)
			}
			if state() != before {
				t.Fatalf("%s is not audited as a change, but changed %s to %s", api.Name(), before, state())
			}
		}
	}
	expectSame(reads, g.state)
	expectSame(routine, g.retained)
}

func TestEveryAPIRecordsItsRefusals(t *testing.T) {
	g := startGuarded(t)
	g.populate()
	denial := regexp.MustCompile(`"(ErrorCode|error_code)":(29|30|31|53|65)\b`)
	refusing := 0
	for _, api := range g.apis {
		events, responses := g.audited(nobody, api.Key)
		refused := denial.MatchString(responses)
		if recorded := slices.ContainsFunc(events["denied"], isFrom(nobody)); recorded != refused {
			t.Errorf("%s: a refusal was recorded: %t; the responses were %.600s", api.Name(), recorded, responses)
		}
		if refused {
			refusing++
		}
		succeeded := func(e ocsf.Event) bool { return isFrom(nobody)(e) && e.StatusID == ocsf.StatusSuccess }
		if i := slices.IndexFunc(events["management"], succeeded); i >= 0 {
			t.Errorf("%s: a change by a caller without rights was recorded: %+v", api.Name(), events["management"][i])
		}
	}
	if refusing < len(g.apis)/2 {
		t.Errorf("only %d of %d APIs were seen to refuse", refusing, len(g.apis))
	}
}

func TestAFullAuditQueueRefusesNoCommit(t *testing.T) {
	g := startGuarded(t)
	settings := g.static.Audit()
	settings.Enable, settings.QueueMaxBytes = true, 1
	handlers := *g.handlers
	handlers.Audit = audit.New(audit.Options{Settings: settings, Clock: g.clock})
	_ = handlers.Audit.Change(audit.Actor{}, "", audit.Resource{}, func() error { return nil })

	table := handlers.Table()
	isRefused := func(req kmsg.Request) bool {
		before := handlers.Audit.Stats().Refused
		api := table[slices.IndexFunc(table, func(api server.API) bool { return api.Key == req.Key() })]
		api.Handle(t.Context(), &server.Request{Session: &server.Session{Principal: superUser, RemoteAddr: &net.TCPAddr{}}, Body: req})
		return handlers.Audit.Stats().Refused > before
	}
	if !isRefused(&kmsg.DeleteGroupsRequest{Groups: []string{named}}) {
		t.Fatal("the queue is not full")
	}
	if isRefused(&kmsg.OffsetCommitRequest{Version: 2, Group: named, Generation: -1}) {
		t.Error("the commit of a consumer that has joined no group was refused")
	}
}

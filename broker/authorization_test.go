package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/console"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	superUser = auth.Anonymous
	nobody    = "User:nobody"
	// named is the topic, group and transactional ID that generated requests name. No request holds unnamed.
	named, unnamed = "named", "not-for-your-eyes"
)

// openAPIs are those that Kafka answers without asking its authorizer. The token APIs would ask only about tokens that exist.
var openAPIs = []kmsg.Key{
	kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate,
	kmsg.RenewDelegationToken, kmsg.ExpireDelegationToken, kmsg.DescribeDelegationToken,
}

// guardedBroker is a lone broker with an authorizer and no ACLs, whose questions to that authorizer are counted.
type guardedBroker struct {
	*Broker
	t         *testing.T
	apis      []server.API
	questions atomic.Int64
}

func startGuarded(t *testing.T) *guardedBroker {
	b, err := Start(Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0", HTTP: "off", Settings: map[string]string{
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": superUser,
		"http.pprof.enable": "true", "offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1",
	}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Abort)
	if err := b.WaitReady(t.Context()); err != nil {
		t.Fatal(err)
	}

	g, handlers := &guardedBroker{Broker: b, t: t}, *b.handlers
	handlers.Authorize = func(principal auth.Principal, op auth.Operation, resource auth.Resource) bool {
		g.questions.Add(1)
		return b.authorizer.Authorize(principal, op, resource)
	}
	g.apis = slices.DeleteFunc(handlers.Table(), func(api server.API) bool { return api.PeerOnly })
	return g
}

// populate gives each name a topic with a record, a group with an offset, and a transactional ID.
func (g *guardedBroker) populate() {
	for _, name := range []string{named, unnamed} {
		client, err := kgo.NewClient(kgo.SeedBrokers(g.Addr()), kgo.AllowAutoTopicCreation(), kgo.TransactionalID(name))
		if err != nil {
			g.t.Fatal(err)
		}
		g.t.Cleanup(client.Close)

		ctx, offsets := g.t.Context(), kadm.Offsets{name: {0: {Topic: name, At: 1, LeaderEpoch: -1, Metadata: unnamed}}}
		err = errors.Join(
			client.BeginTransaction(),
			client.ProduceSync(ctx, &kgo.Record{Topic: name, Value: []byte(unnamed)}).FirstErr(),
			kadm.NewClient(client).CommitAllOffsets(ctx, name, offsets),
		)
		if err != nil {
			g.t.Fatal(err)
		}
	}
}

// state changes with the metadata and with every log, those of the coordinators included.
func (g *guardedBroker) state() string {
	var logs []string
	for _, partition := range g.replicas.Load().Partitions() {
		logs = append(logs, fmt.Sprint(partition.ID(), partition.Log().Size(), partition.Log().Offsets().Start))
	}
	slices.Sort(logs)
	return fmt.Sprint(g.images.Current().Index(), logs)
}

// fill puts one item in every list, named in every string and the topic's ID in every ID.
func fill(v reflect.Value, topicID [16]byte, flags bool) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(named)
	case reflect.Bool:
		v.SetBool(flags)
	case reflect.Array:
		v.Set(reflect.ValueOf(topicID))
	case reflect.Pointer:
		if v.Type().Elem().Kind() == reflect.String {
			v.Set(reflect.ValueOf(new(named)))
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), topicID, flags)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(value, topicID, flags)
			}
		}
	}
}

// ask sends one version of an API empty, filled, and filled with every flag set. It returns the encoded responses.
func (g *guardedBroker) ask(principal string, api server.API, version int16, topicID [16]byte) (responses string) {
	for form := range 3 {
		req, body := private.RequestForKey(api.Key), private.RequestForKey(api.Key)
		if form > 0 {
			fill(reflect.ValueOf(req).Elem(), topicID, form == 2)
		}
		if write, ok := req.(*kmsg.ProduceRequest); ok {
			write.Acks = 1
		}
		req.SetVersion(version)
		body.SetVersion(version)
		if err := body.ReadFrom(req.AppendTo(nil)); err != nil {
			g.t.Fatalf("%s v%d: %v", api.Name(), version, err)
		}

		// The timeout ends the waits of long polls, whose answers do not matter here.
		ctx, cancel := context.WithTimeout(g.t.Context(), time.Second)
		session := &server.Session{Listener: defaultListenerName, Principal: principal, RemoteAddr: &net.TCPAddr{}}
		reply := api.Handle(ctx, &server.Request{Session: session, Body: body})
		for reply.Pending != nil {
			reply = reply.Pending.Wait(ctx)
		}
		cancel()

		if reply.Response != nil {
			reply.Response.SetVersion(version)
			responses += string(reply.Response.AppendTo(nil))
		}
		if slices.ContainsFunc(reply.Records, func(records protocol.Records) bool { return records != nil }) {
			responses += unnamed
		}
		protocol.ReleaseAll(reply.Records)
	}
	return responses
}

func (g *guardedBroker) eachVersion(visit func(label string, api server.API, version int16)) {
	for _, api := range g.apis {
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			visit(fmt.Sprintf("%s v%d", api.Name(), version), api, version)
		}
	}
}

func TestEveryAPIAsksTheAuthorizer(t *testing.T) {
	g := startGuarded(t)
	g.populate()
	topicID := g.images.Current().Topic(named).ID
	g.eachVersion(func(label string, api server.API, version int16) {
		// Kafka asks about a token only if it is for another user, which takes v3.
		open := slices.Contains(openAPIs, kmsg.Key(api.Key)) || api.Key == kmsg.CreateDelegationToken.Int16() && version < 3
		for _, principal := range []string{nobody, superUser} {
			// The super user is anonymous, and so is refused tokens before anything is asked.
			wantAsked := !open && (principal == nobody || api.Key != kmsg.CreateDelegationToken.Int16())
			g.questions.Store(0)
			g.ask(principal, api, version, topicID)
			if asked := g.questions.Load() > 0; asked != wantAsked {
				t.Errorf("%s from %s: the authorizer was asked: %t", label, principal, asked)
			}
		}
	})
}

func TestEveryAPILetsACallerWithoutRightsChangeAndLearnNothing(t *testing.T) {
	g, unknownID := startGuarded(t), [16]byte{1}
	whileEmpty, emptyState := map[string]string{}, g.state()
	g.eachVersion(func(label string, api server.API, version int16) {
		whileEmpty[label] = g.ask(nobody, api, version, unknownID)
	})
	if g.state() != emptyState {
		t.Errorf("an empty broker went from %s to %s", emptyState, g.state())
	}

	g.populate()
	before, topicID := g.state(), g.images.Current().Topic(unnamed).ID
	g.eachVersion(func(label string, api server.API, version int16) {
		if g.ask(nobody, api, version, unknownID) != whileEmpty[label] {
			t.Errorf("%s answers otherwise now that there is something to hide", label)
		}
		if strings.Contains(g.ask(nobody, api, version, topicID), unnamed) {
			t.Errorf("%s reveals a name or a record", label)
		}
		if g.state() != before {
			t.Fatalf("%s changed %s to %s", label, before, g.state())
		}
	})
}

// consoleForms has what an action's form needs, besides consoleParams, to get as far as the authorizer.
var consoleForms = map[string]string{
	"/rebalance": "throttle=off", "/drain": "throttle=off", "/cancel-plan": "plan=named",
	"/set-quota": "user=named&request_percentage=50", "/delete-quota": "user=named",
	"/create-acl": "principal=nobody&permission=allow&operation=all&resource=cluster",
}

const consoleParams = "seconds=1&name=named&topic=named&group=named&partition=0&broker=1"

func TestEveryHTTPRouteAsksTheAuthorizer(t *testing.T) {
	g := startGuarded(t)
	g.populate()
	g.static.HTTPAnonymousChanges = "true"

	// A connection in the user's name counts as a question, since the tests above show that every API asks.
	options := g.consoleOptions()
	options.User = func(r *http.Request) console.User {
		user := g.consoleUser(r)
		dial := user.Dial
		user.Dial = func(ctx context.Context, id int32) (net.Conn, error) {
			g.questions.Add(1)
			return dial(ctx, id)
		}
		return user
	}
	pages, routes := http.NewServeMux(), console.Routes()
	pages.Handle("/", console.Handler(options))
	for _, route := range g.clusterRoutes() {
		pages.Handle(route.path, requireOnCluster(route.op, route.handler))
		routes = append(routes, console.Route{Path: route.path})
	}

	// The timeout ends the routes that stream.
	visit := func(principal, method, path, form string) *httptest.ResponseRecorder {
		caller := auth.Caller{Principal: auth.Principal{Name: principal}}
		caller.Authorize = func(principal auth.Principal, op auth.Operation, resource auth.Resource) bool {
			g.questions.Add(1)
			return g.authorizer.Authorize(principal, op, resource)
		}
		ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), callerKey{}, caller), 5*time.Second)
		defer cancel()
		req := httptest.NewRequestWithContext(ctx, method, path+"?"+consoleParams, strings.NewReader(form))
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")

		page, before := httptest.NewRecorder(), g.state()
		g.questions.Store(0)
		pages.ServeHTTP(page, req)
		if g.state() != before {
			t.Errorf("%s %s for %s changed %s to %s", method, path, principal, before, g.state())
		}
		if principal == nobody && strings.Contains(page.Body.String(), unnamed) {
			t.Errorf("%s %s reveals a name or a record: %s", method, path, page.Body)
		}
		return page
	}

	for _, route := range routes {
		for _, principal := range []string{nobody, superUser} {
			page := visit(principal, "GET", route.Path, "")
			// An empty form shows nothing of the cluster.
			if g.questions.Load() == 0 && !route.IsAction || principal == superUser && page.Code == http.StatusForbidden {
				t.Errorf("%s for %s asked %d questions: %d %s", route.Path, principal, g.questions.Load(), page.Code, page.Body)
			}
		}
		if route.IsAction {
			page := visit(nobody, "POST", route.Path, "confirmed=yes&retyped=named&"+consoleForms[route.Path])
			if g.questions.Load() == 0 || page.Code != http.StatusForbidden && page.Code != http.StatusNotFound {
				t.Errorf("POST %s asked %d questions: %d %s", route.Path, g.questions.Load(), page.Code, page.Body)
			}
		}
	}
}

package registry

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
)

// rightsByName gives a user the rights that their name lists, such as "DESCRIBE orders,WRITE orders".
func rightsByName(user auth.Principal, op auth.Operation, resource auth.Resource) bool {
	if resource == auth.AnyTopic() {
		return strings.Contains(user.Name, op.String())
	}
	return slices.Contains(strings.Split(user.Name, ","), fmt.Sprint(op, " ", resource.Name))
}

func guardedFixture(t *testing.T) fixture {
	return newFixtureWith(t, nil, rightsByName,
		stored("orders-value", 1, 1, `"int"`), stored("secret-value", 1, 2, `{"type":"fixed","name":"secret","size":1}`),
		stored("secret-key", 1, 1, `"int"`), stored(":.secret:secret", 1, 1, `"int"`, refs("n", ":.:orders-value", 1)),
		raw(`{"keytype":"CONTEXT","tenant":"default","context":".secret","magic":0}`, `{}`),
		raw(`{"keytype":"CONFIG","subject":"alias","magic":0}`, `{"alias":"secret-value"}`),
	)
}

// A route that is added without a check fails this test.
func TestEveryRouteHidesWhatTheCallerMayNotSee(t *testing.T) {
	f := guardedFixture(t)
	f.call("GET", "/subjects", "")
	before := len(f.records())
	for _, user := range []string{"", "DESCRIBE orders,WRITE orders,DELETE orders,ALTER_CONFIGS orders"} {
		for _, r := range routes() {
			for _, name := range []string{"secret-value", "alias", ":.secret:"} {
				item := map[bool]string{true: "2", false: "1"}[strings.HasPrefix(r.pattern, "schemas")]
				target := strings.NewReplacer("{subject}", name, "{scope}", name, "{item}", item, "{any}", "x").Replace(r.pattern)
				request := body(`"int"`, `"compatibility":"NONE"`, `"mode":"IMPORT"`)
				status, reply := f.as(user).call(r.method, "/"+target+"?deleted=true&aliases=true&force=true&recursive=true", request)
				if status < 300 && strings.Contains(reply, "secret") || name == "alias" && strings.Contains(reply, "secret") {
					t.Errorf("%s /%s gives %d %s", r.method, target, status, reply)
				}
				if strings.Contains(r.pattern, "{s") && name == "secret-value" && status != 403 {
					t.Errorf("%s /%s gives %d %s", r.method, target, status, reply)
				}
			}
		}
	}
	if len(f.records()) != before {
		t.Errorf("the calls have written %s", f.records()[before:])
	}
}

func TestRightsAreThoseOfTheTopic(t *testing.T) {
	f := guardedFixture(t)
	reader := f.as("DESCRIBE orders")
	reader.want("GET /subjects", "", `["orders-value"]`)
	reader.want("GET /contexts", "", `["."]`)
	reader.want("GET /schemas/ids/1?subject=secret-key", "", `{"subject":"orders-value"}`)
	reader.want("GET /schemas/ids/1/subjects", "", `["orders-value"]`)
	reader.want("GET /subjects/orders-value/versions/1/referencedby", "", `[]`)
	reader.want("GET /config", "", `{}`)
	reader.refused("GET /schemas/ids/2", "", subjects.Forbidden)
	_, reply := f.as("DESCRIBE secret").call("GET", "/schemas/ids/2", "")
	guid := mustDecode[subjects.Schema]([]byte(reply)).GUID
	reader.refused("GET /schemas/guids/"+guid, "", subjects.Forbidden)
	reader.want("GET /schemas/guids/"+guid+"/ids", "", `[]`)
	reader.refused("POST /subjects/orders-key/versions", body(`"int"`), subjects.Forbidden, "WRITE", `"orders"`)
	f.as("DESCRIBE secret").refused("GET /subjects/:.secret:secret/versions/1?format=resolved", "", subjects.Forbidden, "orders")
	f.as("").refused("GET /config", "", subjects.Forbidden)

	writer := f.as("DESCRIBE orders,WRITE orders")
	writer.refused("POST /subjects/:.test:orders-key/versions", body(`"int"`), subjects.Forbidden, "is new", "ALTER_CONFIGS")
	f.as("ALTER_CONFIGS kafka-cluster").want("PUT /mode/:.test:", `{"mode":"READWRITE"}`, `{}`)
	writer.register(":.test:orders-key", body(`"int"`), 1, 1)
	f.as("DESCRIBE orders,WRITE orders,ALTER_CONFIGS kafka-cluster").register(":.new:orders-key", body(`"int"`), 1, 1)
	writer.register(":.new:orders-value", body(`"long"`), 2, 1)
	writer.refused("POST /subjects/orders-key/versions", body(`"secret"`, refs("secret", "secret-value", 1)), subjects.Forbidden)
	writer.refused("DELETE /subjects/:.test:orders-key", "", subjects.Forbidden)
	writer.refused("PUT /config/orders-key", `{"compatibility":"NONE"}`, subjects.Forbidden)
	f.as("DELETE orders").refused("DELETE /contexts/.secret/contexts/orders", "", subjects.InvalidSubject)
	f.as("DELETE orders").want("DELETE /subjects/:.test:orders-key", "", `[1]`)

	owner := f.as("DESCRIBE orders,WRITE orders,ALTER_CONFIGS orders")
	owner.refused("PUT /mode/:.test:orders-key", `{"mode":"IMPORT"}`, subjects.Forbidden, "DELETE")
	owner.want("PUT /mode/orders-key", `{"mode":"IMPORT"}`, `{}`)
	owner.refused("POST /subjects/orders-key/versions", body(`"long"`, `"id":2147483647`), subjects.Forbidden, "cluster")
	owner.refused("PUT /config", `{"compatibility":"NONE"}`, subjects.Forbidden, "cluster")
	owner.want("PUT /config/orders-key", `{"alias":"secret-value"}`, `{}`)
	owner.refused("GET /subjects/orders-key/versions/1", "", subjects.Forbidden)
	f.as("ALTER_CONFIGS kafka-cluster").want("PUT /config", `{"compatibility":"NONE"}`, `{}`)
}

func TestOneUsersCallsDoNotQueueAheadOfAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, stored("s", 1, 1, `"int"`))
		f.service.cores = make(chan struct{}, 1)
		f.service.cores <- struct{}{}
		served := make(chan string, 11)
		var calls sync.WaitGroup
		for _, user := range append(slices.Repeat([]string{"busy"}, 10), "other") {
			c := &call{Service: f.service, ctx: t.Context(), caller: auth.Caller{Principal: auth.Principal{Name: user}}}
			calls.Go(func() { _ = c.onCore(func() { served <- user }) })
			synctest.Wait()
		}

		// A look-up by ID needs no core.
		f.want("GET /schemas/ids/1", "", `{}`)
		<-f.service.cores
		calls.Wait()
		if first, second := <-served, <-served; first != "busy" || second != "other" {
			t.Errorf("%s and then %s were served", first, second)
		}
	})
}

// The reference of orders-value to public is the caller's to see, and that of public to secret is not.
func TestNoVerdictRestsOnAReferenceThatTheCallerMayNotSee(t *testing.T) {
	record := func(name, field, fieldType string) string {
		return fmt.Sprintf(`{"type":"record","name":%q,"fields":[{"name":%q,"type":%s}]}`, name, field, fieldType)
	}
	secret := record("Inner", "salary", `"int"`)
	f := newFixtureWith(t, nil, rightsByName,
		stored("secret", 1, 1, secret), stored("public", 1, 2, record("Outer", "inner", `"Inner"`), refs("Inner", "secret", 1)),
		stored("orders-value", 1, 3, record("Order", "outer", `"Outer"`), refs("Outer", "public", 1)),
		raw(`{"keytype":"CONFIG","subject":"orders-value","magic":0}`, `{"compatibilityLevel":"FULL"}`),
	)
	const rights = "DESCRIBE orders,WRITE orders,DESCRIBE public"
	writtenOut := func(inner string) string { return body(record("Order", "outer", record("Outer", "inner", inner))) }
	probe := writtenOut(`{"type":"record","name":"Inner","fields":[]}`)
	f.as(rights+",DESCRIBE secret").refused("POST /subjects/orders-value/versions", probe, subjects.Incompatible, "salary")

	user := f.as(rights)
	for call, request := range map[string]string{
		"POST /subjects/orders-value/versions":                            probe,
		"POST /compatibility/subjects/orders-value/versions?verbose=true": probe,
		"POST /compatibility/subjects/orders-value/versions/1":            probe,
		"POST /compatibility/subjects/orders-key/versions?verbose=true":   body(`"Inner"`, refs("Outer", "public", 1)),
		"POST /subjects/orders-key/versions":                              body(`"Inner"`, refs("Outer", "public", 1)),
		"POST /subjects/orders-value":                                     body(`"Inner"`, refs("Outer", "public", 1)),
		"GET /subjects/orders-value/versions/1?format=resolved":           "",
	} {
		user.refused(call, request, subjects.Forbidden, `subject "secret" needs the right DESCRIBE`)
	}
	// A serializer that has the whole schema learns nothing by finding it.
	user.want("POST /subjects/orders-value", writtenOut(secret), `{"id":3}`)
	user.register("orders-value", writtenOut(secret), 3, 1)

	// An ACL can deny Describe although Write implies it.
	f.as("WRITE secret").refused("POST /subjects/secret/versions", body(""), subjects.Forbidden, "DESCRIBE")
	f.as("WRITE secret").refused("POST /subjects/secret/versions/1/tags", `{}`, subjects.Forbidden, "DESCRIBE")

	cache, value := schema.NewCache(f.service), append(schema.AppendID(nil, 3), 2)
	for hidden, want := range map[string]error{"other": nil, "public": schema.ErrForbidden, "secret": schema.ErrForbidden} {
		reader := cache.NewReader(func(topic string) bool { return topic != hidden })
		decoded, err := reader.Decode(t.Context(), "orders", schema.Value, value, nil)
		if !errors.Is(err, want) || strings.Contains(string(decoded.JSON), "salary") != (want == nil) {
			t.Errorf("without a right to %s, a record is %s: %v", hidden, decoded.JSON, err)
		}
	}
}

package registry

import (
	"errors"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/schema"
)

func TestSchemasWithTheSameGUIDKeepTheirOwnIDs(t *testing.T) {
	f := newFixture(t)
	first, second := body(`"int"`, `"metadata":{"properties":{"a":"bc"}}`), body(`"int"`, `"metadata":{"properties":{"ab":"c"}}`)
	f.register("s", first, 1, 1)
	f.register("s", second, 2, 2)
	f.register("other", second, 2, 1)
	f.want("POST /subjects/s", first, `{"id":1}`)
	f.want("GET /schemas/ids/2", "", `{"metadata":{"properties":{"ab":"c"}}}`)
}

func TestARegistrationStartsAgainIfAReferenceIsReplaced(t *testing.T) {
	f := newFixture(t, stored("part", 1, 1, avroRecord("Part")))
	c := &call{Service: f.service, ctx: t.Context(), subject: "s", body: []byte(body(avroRecord("R", "p:Part"), refs("Part", "part", 1)))}
	p, proposalErr := c.readProposal()
	view, viewErr := c.viewSubject("s")
	value, valueErr := c.newValue(view, p, false)
	if err := errors.Join(proposalErr, viewErr, valueErr); err != nil {
		t.Fatal(err)
	}

	f.want("DELETE /subjects/part", "", `[1]`)
	f.want("DELETE /subjects/part?permanent=true", "", `[1]`)
	f.register("part", body(avroRecord("Part", "a:int")), 2, 1)
	if _, err := c.commit(view, value); !errors.Is(err, errChanged) {
		t.Errorf("the commit gives %v", err)
	}
	if _, err := c.registerProposal(p); err != nil {
		t.Errorf("the next attempt gives %v", err)
	}
}

func TestOneUnusableSchemaIsNotTakenForAnOutage(t *testing.T) {
	f := newFixtureWith(t, nil, rightsByName,
		stored("t-value", 1, 1, `"Gone"`, refs("Gone", "gone", 1)), stored("secret", 1, 2, `"long"`), stored("t-value", 2, 3, `"int"`))
	reader := schema.NewCache(f.service.ClientAs(auth.Principal{Name: "DESCRIBE t,DESCRIBE gone"})).NewReader(nil)
	for i, want := range []string{"does not exist", "Describe", ""} {
		_, err := reader.Decode(t.Context(), "t", schema.Value, append(schema.AppendID(nil, int32(i+1)), 2), nil)
		if errors.Is(err, schema.ErrUnreachable) || (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("schema %d gives %v, want %q", i+1, err, want)
		}
	}
}

package private

import (
	"context"
	"errors"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type echo struct{ Data []byte }

func (echo) key() int16 { return 32000 }

// echoing answers through the encoded form of both messages, and refuses an empty request.
type echoing struct{}

func (echoing) Request(_ context.Context, req kmsg.Request) (kmsg.Response, error) {
	var got Request[echo, []byte]
	if err := got.ReadFrom(req.AppendTo(nil)); err != nil {
		return nil, err
	}
	sent, received := &Response[echo, []byte]{Result: got.Args.Data}, req.ResponseKind()
	if got.Args.Data == nil {
		sent.ErrorCode, sent.ErrorMessage = kerr.InvalidRequest.Code, new("there is nothing to echo")
	}
	return received, received.ReadFrom(sent.AppendTo(nil))
}

func TestBytesAndRefusalsArriveWhole(t *testing.T) {
	got, err := (&Request[echo, []byte]{Args: echo{[]byte("\xff\x00")}}).Send(t.Context(), echoing{})
	if string(got) != "\xff\x00" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	_, err = new(Request[echo, []byte]).Send(t.Context(), echoing{})
	if !errors.Is(err, kerr.InvalidRequest) || err.Error() != "there is nothing to echo" {
		t.Errorf("the refusal is %v", err)
	}
}

func TestArgumentsThatWouldBeIgnoredAreRefused(t *testing.T) {
	for _, body := range []string{`{"Data":"","More":1}`, `{}{}`, ``} {
		if new(Request[echo, []byte]).ReadFrom([]byte(body)) == nil {
			t.Errorf("%q is accepted", body)
		}
	}
}

func TestKeysAreInOrder(t *testing.T) {
	previous := int16(FirstKey - 1)
	for _, api := range apis() {
		key := api.newRequest().Key()
		if key <= previous || NameForKey(key) != api.name {
			t.Errorf("%s has key %d, after %d", api.name, key, previous)
		}
		previous = key
	}
}

// Whatever is accepted must encode to something that decodes to the same.
func FuzzRequest(f *testing.F) {
	f.Add([]byte(`{}`))
	f.Add([]byte(`{"topic":"orders","partitions":[{"partition":1}]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, api := range apis() {
			req, again := api.newRequest(), api.newRequest()
			if req.ReadFrom(body) != nil {
				continue
			}
			encoded := req.AppendTo(nil)
			if err := again.ReadFrom(encoded); err != nil || !reflect.DeepEqual(again.AppendTo(nil), encoded) {
				t.Errorf("%s: %s became %s: %v", api.name, encoded, again.AppendTo(nil), err)
			}
		}
	})
}

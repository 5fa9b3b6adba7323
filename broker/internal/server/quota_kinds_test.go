package server

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

func defaultWindow() QuotaWindow { return QuotaWindow{Num: 11, Size: time.Second} }

func (h *harness) setQuotas(t *testing.T, records ...image.Record) {
	img, err := image.Empty().With(records...)
	if err != nil {
		t.Fatal(err)
	}
	h.UpdateQuotas(image.Empty(), img)
}

func TestRequestPercentageCountsWorkAndNotWaits(t *testing.T) {
	// A sleep that does not heed the context stands for work.
	const work, wait = 300 * time.Millisecond, 5 * time.Second
	api := API{Key: int16(kmsg.ListGroups), MaxVersion: 2, Handle: func(ctx context.Context, r *Request) Reply {
		time.Sleep(work)
		if r.Body.GetVersion() == 2 {
			waitCtx, cancel := context.WithTimeout(ctx, wait)
			defer cancel()
			<-waitCtx.Done()
		}
		return Reply{Response: r.Body.ResponseKind()}
	}}
	bubble(t, Options{APIs: []API{api}, QuotaWindow: defaultWindow()}, func(t *testing.T, h *harness) {
		everyUser := image.QuotaEntity{User: image.EntityName{Kind: image.EntityDefault}}
		h.setQuotas(t, &image.QuotaRecord{Entity: everyUser, RequestPercentage: 10})
		c := h.connect(t)
		expect := func(version int16, wantTaken time.Duration, wantMillis int32) {
			t.Helper()
			began, resp := time.Now(), kmsg.ListGroupsResponse{Version: version}
			c.send(frame(1, &kmsg.ListGroupsRequest{Version: version}))
			if err := resp.ReadFrom(c.expect(1)); err != nil || resp.ThrottleMillis != wantMillis || time.Since(began) != wantTaken {
				t.Fatalf("took %v and was throttled for %d ms: %v", time.Since(began), resp.ThrottleMillis, err)
			}
		}

		for range 5 {
			expect(2, work+wait, 0)
		}
		// Each request costs 3 s of the quota, and 0.3 s are paid while it runs. The debt is 3, 5.7, 8.4 and then 11.1 s.
		time.Sleep(time.Minute)
		for range 3 {
			expect(1, work, 0)
		}
		expect(1, work, 1000)
		expect(1, time.Second+work, 1000)
		if got := h.Throttled(image.RequestPercentage); got != 2*time.Second {
			t.Errorf("%v are counted", got)
		}

		c = h.pipe(t, ListenerInfo{Peer: true})
		expect(1, work, 0)
	})
}

func TestConnectionCreationRateOfAnAddress(t *testing.T) {
	bubble(t, Options{QuotaWindow: defaultWindow()}, func(t *testing.T, h *harness) {
		named := image.QuotaEntity{IP: image.EntityName{Kind: image.EntityNamed, Name: "192.0.2.1"}}
		h.setQuotas(t, &image.QuotaRecord{Entity: named, ConnectionCreationRate: 2},
			&image.QuotaRecord{Entity: image.QuotaEntity{IP: image.EntityName{Kind: image.EntityDefault}}, ConnectionCreationRate: 1})
		serve := func(ip string, connections int) {
			for range connections {
				c := h.connectFrom(t, ip)
				c.send(metadata(1))
				c.expect(1)
			}
		}

		for _, test := range []struct {
			ip       string
			burst    int
			throttle time.Duration
		}{{"::ffff:192.0.2.1", 20, time.Second / 2}, {"192.0.2.2", 10, time.Second}, {"192.0.2.3", 10, time.Second}} {
			serve(test.ip, test.burst)
			began := time.Now()
			h.connectFrom(t, test.ip).expectClosed()
			if held := time.Since(began); held != test.throttle {
				t.Errorf("%s: the refused connection was held for %v", test.ip, held)
			}
			serve(test.ip, 1) // The refused one has not counted.
		}

		open := h.Connections()
		for range 2 * maxRefusedSockets {
			h.connectFrom(t, "192.0.2.3")
		}
		synctest.Wait()
		if _, refused := h.ConnectionRateCounts(); refused != 3+2*maxRefusedSockets || h.Connections() != open {
			t.Errorf("%d were refused", refused)
		}
		if held := h.rates.refusedAndOpen.Load(); held != maxRefusedSockets {
			t.Errorf("%d refused connections are open", held)
		}
	})
}

func TestConnectionsWaitForTheBrokersCreationRate(t *testing.T) {
	limits := noConnectionLimits()
	limits.CreationRate = new(2)
	options := Options{QuotaWindow: defaultWindow(), ConnectionLimits: func() ConnectionLimits { return limits }}
	bubble(t, options, func(t *testing.T, h *harness) {
		began := time.Now()
		for range 20 + 6 {
			c := h.connectFrom(t, "192.0.2.1")
			c.send(metadata(1))
			c.expect(1)
		}
		if delayed, _ := h.ConnectionRateCounts(); time.Since(began) != 3*time.Second || delayed != 3*time.Second {
			t.Errorf("took %v, of which %v are counted", time.Since(began), delayed)
		}
	})
}

func TestTooManyClientIDsCostOnlyTheirUser(t *testing.T) {
	bubble(t, Options{QuotaWindow: defaultWindow()}, func(t *testing.T, h *harness) {
		each := image.EntityName{Kind: image.EntityDefault}
		h.setQuotas(t, &image.QuotaRecord{Entity: image.QuotaEntity{User: each, ClientID: each}, ProducerByteRate: 100},
			&image.QuotaRecord{Entity: image.QuotaEntity{IP: each}, ConnectionCreationRate: 100})
		all := h.quotas.Load()
		all.accountCount.Store(maxAccounts)
		isThrottled := func(user, clientID string, bytes int64) bool {
			return all.find(image.ProducerByteRate, user, clientID).charge(bytes, 0) > 0
		}

		if !isThrottled("noisy", "one", 1<<20) || !isThrottled("noisy", "another", 1) {
			t.Error("a new client ID escapes the quota")
		}
		if isThrottled("quiet", "one", 1) || all.accountOf(image.FindConnectionQuota(all.lookUp, "10.0.0.7")).charge(1, 0) > 0 {
			t.Error("another user or address pays for the noisy one")
		}
	})
}

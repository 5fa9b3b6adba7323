package fairshare

import (
	"crypto/rand"
	"errors"
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

// takeAll returns how much the clients get, one at a time, until the first is refused.
func takeAll(a *Account, limit Limit, next func(i int) (Client, string)) (taken int, err error) {
	for ; ; taken++ {
		o := a.pool.Owner(next(taken))
		if err := a.pool.Check(o, 1, limit); err != nil {
			return taken, err
		}
		a.Add(o, 1)
	}
}

func TestTheGreedyClientIsTheOneRefused(t *testing.T) {
	limit := Limit{Total: 10_000}
	for name, greedy := range map[string]func(int) (Client, string){
		"counted names":      func(i int) (Client, string) { return Client{Host: "a", ID: "app"}, fmt.Sprint("job-", i) },
		"random names":       func(int) (Client, string) { return Client{Host: "a", ID: "app"}, rand.Text() },
		"counted client IDs": func(i int) (Client, string) { return Client{Host: "a", ID: fmt.Sprint("producer-", i)}, "orders" },
	} {
		var p Pool
		taken, err := takeAll(p.NewAccount(), limit, greedy)
		if !errors.Is(err, ErrOverShare) || taken < 6666 || taken > 6668+ownersPerHost {
			t.Errorf("%s: took %d, and then got %v", name, taken, err)
		}
		for _, other := range []Client{{Host: "b", ID: "app"}, {Host: "a", ID: "other"}, {Principal: "User:b", Host: "a", ID: "app"}} {
			if err := p.Check(p.Owner(other, "orders"), 1, limit); err != nil {
				t.Errorf("%s: %+v got %v", name, other, err)
			}
		}
	}
}

func TestOneAddressCannotTakeEverything(t *testing.T) {
	var p Pool
	limit, account := Limit{Total: 9000}, p.NewAccount()
	for id := range 100 {
		_, _ = takeAll(account, limit, func(int) (Client, string) { return Client{Host: "a", ID: fmt.Sprint(id)}, "" })
	}
	if used := p.Used(); used != 8000 {
		t.Errorf("it holds %d", used)
	}
	taken, err := takeAll(account, limit, func(i int) (Client, string) { return Client{Host: fmt.Sprint(i)}, "" })
	if taken != 1000 || !errors.Is(err, ErrFull) {
		t.Errorf("others took %d, and then got %v", taken, err)
	}
}

func TestFamilies(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"console-consumer-1", "console-consumer-23", true},
		{"g7", "g1234", true},
		{"app-3f2a9c1e-abcd-4def-8123-0123456789ab", "app-00000000-1b1b-4aaa-bbbb-ffffffffffff", true},
		{"orders", "payments", false},
		{"orders-1", "payments-1", false},
		{"orders1", "payments1", false},
	} {
		if same := Family(c.a) == Family(c.b); same != c.same {
			t.Errorf("%q and %q: same is %t", c.a, c.b, same)
		}
	}
}

func TestClosedAccountsLeaveNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var p Pool
		accounts := []*Account{p.NewAccount(), p.NewAccount()}
		for range rapid.IntRange(0, 50).Draw(t, "steps") {
			c := Client{
				Host: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "host"), ID: rapid.SampledFrom([]string{"x", "y"}).Draw(t, "ID"),
			}
			rapid.SampledFrom(accounts).Draw(t, "account").Add(p.Owner(c, ""), rapid.Int64Range(-5, 5).Draw(t, "amount"))
		}
		for _, a := range accounts {
			a.Close()
			a.Add(Owner{}, 1)
		}
		if p.Used() != 0 || len(p.hosts) != 0 {
			t.Fatalf("%d are used, at %d addresses", p.Used(), len(p.hosts))
		}
	})
}

package broker

import (
	"net/http/httptest"
	"net/netip"
	"testing"
)

func TestOnlyTrustedProxiesAreBelieved(t *testing.T) {
	trusted := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}
	for _, c := range []struct {
		from, forwardedFor, scheme, want string
		overTLS                          bool
	}{
		{"192.0.2.1:5", "10.9.9.9", "https", "192.0.2.1:5", false},
		{"10.0.0.1:5", "192.0.2.1", "HTTPS", "192.0.2.1:0", true},
		{"[::ffff:10.0.0.1]:5", "10.9.9.9, 192.0.2.1:77,10.0.0.2", "https, http", "192.0.2.1:0", false},
		{"10.0.0.1:5", "[2001:db8::1]", "https", "[2001:db8::1]:0", true},
		{"10.0.0.1:5", "10.9.9.9, unknown", "", "0.0.0.0:0", false},
	} {
		r := httptest.NewRequestWithContext(t.Context(), "GET", "/", nil)
		r.RemoteAddr = c.from
		r.Header.Set("X-Forwarded-For", c.forwardedFor)
		r.Header.Set("X-Forwarded-Proto", c.scheme)
		if got := withProxyHeaders(r, trusted); got.RemoteAddr != c.want || isOverTLS(got) != c.overTLS {
			t.Errorf("%+v: got %s, with TLS: %t", c, got.RemoteAddr, isOverTLS(got))
		}
	}
}

func FuzzProxyHeaders(f *testing.F) {
	f.Add("10.0.0.2, [::1]:80")
	f.Fuzz(func(t *testing.T, forged string) {
		r := httptest.NewRequestWithContext(t.Context(), "GET", "/", nil)
		r.RemoteAddr, r.Header["X-Forwarded-For"] = "10.0.0.1:5", []string{forged + ", 192.0.2.1"}
		if got := withProxyHeaders(r, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}); got.RemoteAddr != "192.0.2.1:0" {
			t.Errorf("%q makes the client %s", forged, got.RemoteAddr)
		}
	})
}

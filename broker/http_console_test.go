package broker

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/config"
)

func TestAnonymousChangesNeedLoopbackOrTheSetting(t *testing.T) {
	for _, test := range []struct {
		addr, setting, header string
		allowed               bool
	}{
		{"127.0.0.1:8092", "", "", true},
		{"[::1]:8092", "", "", true},
		{"[::]:8092", "", "", false},
		{"192.0.2.1:8092", "", "X-Forwarded-For: 127.0.0.1", false},
		{"[::]:8092", "true", "", true},
		{"127.0.0.1:8092", "false", "", false},
		{"127.0.0.1:8092", "", "X-Forwarded-For: 127.0.0.1, ::1", true},
		{"127.0.0.1:8092", "", "X-Forwarded-For: 127.0.0.1, 192.0.2.7", false},
		{"127.0.0.1:8092", "", "X-Real-IP: 192.0.2.7", false},
		{"127.0.0.1:8092", "", `Forwarded: proto=https;For="[::1]:4711"`, true},
		{"127.0.0.1:8092", "", "Forwarded: proto=https; for=unknown", false},
		{"127.0.0.1:8092", "true", "X-Forwarded-For: 192.0.2.7", true},
	} {
		b := &Broker{httpAddr: test.addr, static: &config.Broker{HTTPAnonymousChanges: test.setting}}
		req := httptest.NewRequest("GET", "/", nil)
		if name, value, ok := strings.Cut(test.header, ": "); ok {
			req.Header.Set(name, value)
		}
		err := b.checkAnonymousChanges(req)
		if (err == nil) != test.allowed || err != nil && !strings.Contains(err.Error(), "http.anonymous.changes.enable") {
			t.Errorf("%+v: %v", test, err)
		}
	}
}

package console

import (
	"net/url"
	"strings"
	"testing"
)

func FuzzOwnPageNeverLeavesTheConsole(f *testing.F) {
	for _, next := range []string{
		"topic?name=a", "//evil.test", "https://evil.test", `\evil.test`, "../x", "topics/../../x", "topics?\r\nX: y", "javascript:x",
	} {
		f.Add(next)
	}
	base, _ := url.Parse("https://console.test/kafka/login")
	f.Fuzz(func(t *testing.T, next string) {
		page := ownPage(next)
		target, err := base.Parse("./" + page)
		if err != nil || target.Host != base.Host || strings.Count(target.Path, "/") != 2 || strings.ContainsAny(page, "\\\r\n") {
			t.Errorf("%q leads to %v: %v", next, target, err)
		}
	})
}

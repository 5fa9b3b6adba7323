//go:build monitoring

package monitoring

import "testing"

func TestConsolePagesInABrowser(t *testing.T) {
	url, b := shop(t)[0], startBrowser(t)
	for _, page := range []struct{ name, path, title, want string }{
		{"cluster", "/", "Cluster", "3 of 3"},
		{"topics", "/topics", "Topics", "orders 4 3"},
		{"topic", "/topic?name=orders", "Topic orders", "High watermark"},
		{"groups", "/groups", "Groups", "billing Stable"},
		{"group", "/group?name=billing", "Group billing", "billing-2 /127.0.0.1"},
	} {
		b.open(url + page.path)
		b.waitForText(page.want)
		b.inspect(page.name)
		if title := b.eval("document.title"); title != page.title+" · Klamm" {
			t.Errorf("%s has the title %q", page.path, title)
		}
	}

	b.open(url + "/records?topic=notes")
	b.waitForText(markup)
	if b.eval("document.title") == "ran" {
		t.Error("a record was taken for markup")
	}
}

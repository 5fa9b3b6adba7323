package kerberos

import (
	"strings"
	"testing"
)

func TestRules(t *testing.T) {
	for _, c := range []struct{ rules, principal, want string }{
		{"DEFAULT", "alice@HOME.TEST", "alice"},
		{"DEFAULT", "app/host.home.test@HOME.TEST", "app"},
		{"DEFAULT", "alice@OTHER.TEST", ""},
		{"DEFAULT", "a/b/c@HOME.TEST", ""},
		{`RULE:[1:$1@$0](.*@OTHER\.TEST)s/@.*// DEFAULT`, "alice@OTHER.TEST", "alice"},
		{`RULE:[1:$1@$0](.*@OTHER\.TEST)s/@.*// DEFAULT`, "alice@OTHER.TEST.EVIL", ""},
		{`RULE:[1:$1@$0](.*@OTHER\.TEST)s/@.*// DEFAULT`, "app/host@HOME.TEST", "app"},
		{`RULE:[2:$1-$2]`, "app/host@OTHER.TEST", "app-host"},
		{`RULE:[1:$1](App\..*)s/App\.(.*)/$1x/g`, "App.orders@HOME.TEST", "ordersx"},
		{`RULE:[1:$1]s/a/o/`, "banana@HOME.TEST", "bonana"},
		{`RULE:[1:$1]s/a/o/g/U`, "banana@HOME.TEST", "BONONO"},
		{`RULE:[1:$1]/L`, "Alice@HOME.TEST", "alice"},
		{`RULE:[1:$1@$0] DEFAULT`, "alice@HOME.TEST", ""},
		{`RULE:[1:$1]s/.*//`, "alice@HOME.TEST", ""},
	} {
		got, err := must(ParseRules(strings.Fields(c.rules), "HOME.TEST")).Apply(ParsePrincipal(c.principal))
		if got != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%s on %s: got %q, %v", c.rules, c.principal, got, err)
		}
	}

	// A KDC of another realm can give a user any name, such as one that seems to end in a trusted realm.
	rules := must(ParseRules([]string{`RULE:[1:$1@$0](.*@HOME\.TEST.*)s/@.*//`}, "HOME.TEST"))
	if got, err := rules.Apply(Principal{[]string{"admin@HOME.TEST"}, "OTHER.TEST"}); err == nil {
		t.Errorf("a name with a realm inside becomes %q", got)
	}
	for _, bad := range []string{"default", "RULE:[1:$2]", "RULE:[1:$]", "RULE:[3:$1]", "RULE:[1:$1](*)", "RULE:[1:$1]s/[/x/"} {
		if _, err := ParseRules([]string{bad}, "HOME.TEST"); err == nil {
			t.Errorf("%s is taken", bad)
		}
	}
}

func FuzzRules(f *testing.F) {
	f.Add(`RULE:[2:$1@$0](.*@A)s/(.*)@.*/$1/g/L`, "app/host@A")
	f.Fuzz(func(t *testing.T, text, principal string) {
		rules, err := ParseRules([]string{text, "DEFAULT"}, "A")
		if err != nil {
			return
		}
		if name, err := rules.Apply(ParsePrincipal(principal)); err == nil && (name == "" || strings.ContainsAny(name, "/@")) {
			t.Fatalf("the name is %q", name)
		}
	})
}

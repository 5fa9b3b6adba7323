package kerberos

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Principal is a Kerberos name, such as kafka/broker1.example.com@EXAMPLE.COM.
type Principal struct {
	Components []string
	Realm      string
}

// ParsePrincipal leaves the realm empty if the text has none.
func ParsePrincipal(text string) Principal {
	name, realm, _ := strings.Cut(text, "@")
	return Principal{strings.Split(name, "/"), realm}
}

// Name returns the principal without its realm.
func (p Principal) Name() string { return strings.Join(p.Components, "/") }

func (p Principal) String() string {
	if p.Realm == "" {
		return p.Name()
	}
	return p.Name() + "@" + p.Realm
}

func (p Principal) equal(other Principal) bool {
	return p.Realm == other.Realm && slices.Equal(p.Components, other.Components)
}

// Rules is sasl.kerberos.principal.to.local.rules. The first rule that applies to a principal decides.
type Rules []rule

// A rule is written RULE:[components:format](match)s/pattern/replacement/g/L, where all after the bracket is optional.
type rule struct {
	// defaultRealm is set only for DEFAULT, which gives a principal of that realm its first component as a name.
	defaultRealm string
	components   int
	// In format, $0 is the realm and $1 the first component. Match must fit the whole of its result.
	format string
	match  *regexp.Regexp
	// pattern is nil if nothing is to be replaced. Replacement is a template in Go's syntax.
	pattern     *regexp.Regexp
	replacement string
	replaceAll  bool
	// letterCase is "L" for lower case, "U" for upper case, or empty.
	letterCase string
}

// ParseRules reads rules as Kafka does. DEFAULT applies to the principals of defaultRealm.
func ParseRules(texts []string, defaultRealm string) (rules Rules, err error) {
	syntax := regexp.MustCompile(`^RULE:\[([12]):([^\]]*)\](?:\(([^)]*)\))?(s/([^/]*)/([^/]*)/(g)?)?/?([LU])?$`)
	for _, text := range texts {
		if text == "DEFAULT" {
			rules = append(rules, rule{defaultRealm: defaultRealm})
			continue
		}
		parts := syntax.FindStringSubmatch(text)
		if parts == nil {
			return nil, fmt.Errorf("%.200q is not DEFAULT, nor a rule such as RULE:[1:$1@$0](.*@EXAMPLE.COM)s/@.*//", text)
		}
		r, err := newRule(parts)
		if err != nil {
			return nil, fmt.Errorf("%.200q: %w", text, err)
		}
		rules = append(rules, r)
	}
	return rules, nil
}

// newRule takes the groups of the pattern in ParseRules.
func newRule(parts []string) (r rule, err error) {
	r = rule{format: parts[2], replaceAll: parts[7] != "", letterCase: parts[8]}
	r.components, _ = strconv.Atoi(parts[1])
	for _, after := range strings.Split(r.format, "$")[1:] {
		if after == "" || after[0] < '0' || int(after[0]-'0') > r.components {
			return r, fmt.Errorf("each $ in the brackets must be followed by a number from 0 to %d", r.components)
		}
	}

	if parts[3] != "" {
		r.match, err = regexp.Compile(`^(?:` + parts[3] + `)$`)
	}
	if err != nil || parts[4] == "" {
		return r, err
	}
	r.replacement = regexp.MustCompile(`\\.|\$\d`).ReplaceAllStringFunc(parts[6], func(java string) string {
		if java[0] == '$' {
			return "${" + java[1:] + "}"
		}
		return strings.ReplaceAll(java[1:], "$", "$$")
	})
	r.pattern, err = regexp.Compile(parts[5])
	return r, err
}

// Apply returns the user's name for a principal.
func (rules Rules) Apply(p Principal) (string, error) {
	// A separator inside a component could make one principal pass for another in a rule's format.
	isOdd := func(part string) bool { return part == "" || strings.ContainsAny(part, "/@") }
	if len(p.Components) < 1 || len(p.Components) > 2 || slices.ContainsFunc(p.Components, isOdd) || isOdd(p.Realm) {
		return "", fmt.Errorf("the principal %.200q is not NAME@REALM or NAME/HOST@REALM", p)
	}

	for _, r := range rules {
		name, applies := r.apply(p)
		if !applies {
			continue
		}
		if isOdd(name) {
			return "", fmt.Errorf("a rule turns %.200q into %.200q, which is empty or has a / or an @", p, name)
		}
		return name, nil
	}
	return "", fmt.Errorf("no rule applies to %.200q", p)
}

func (r rule) apply(p Principal) (name string, applies bool) {
	if r.components == 0 {
		return p.Components[0], p.Realm == r.defaultRealm
	}
	if len(p.Components) != r.components {
		return "", false
	}
	name = strings.NewReplacer("$0", p.Realm, "$1", p.Components[0], "$2", p.Components[r.components-1]).Replace(r.format)
	if r.match != nil && !r.match.MatchString(name) {
		return "", false
	}

	name = r.substitute(name)
	switch r.letterCase {
	case "L":
		name = strings.ToLower(name)
	case "U":
		name = strings.ToUpper(name)
	}
	return name, true
}

func (r rule) substitute(name string) string {
	if r.pattern == nil {
		return name
	}
	if r.replaceAll {
		return r.pattern.ReplaceAllString(name, r.replacement)
	}
	first := r.pattern.FindStringSubmatchIndex(name)
	if first == nil {
		return name
	}
	return name[:first[0]] + string(r.pattern.ExpandString(nil, r.replacement, name, first)) + name[first[1]:]
}

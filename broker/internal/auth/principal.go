package auth

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// javaKeywords are the attributes that Java writes by name. It writes all others as an OID and DER.
	javaKeywords = map[string]string{
		"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
		"0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID",
	}
	specialInName = regexp.MustCompile(`[,=+<>#;"\\]|^ +| +$`)

	mappingRule = regexp.MustCompile(`^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)`)
	javaGroup   = regexp.MustCompile(`\\.|\$\d`)
)

type attributeSET []struct { // encoding/asn1 goes by the suffix of the name
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// distinguishedName writes a subject as Java does, so that ACLs which name certificates carry over.
func distinguishedName(der []byte) (string, error) {
	var raw []attributeSET
	var decoded pkix.RDNSequence
	for _, into := range []any{&raw, &decoded} {
		if _, err := asn1.Unmarshal(der, into); err != nil {
			return "", fmt.Errorf("the certificate's subject: %w", err)
		}
	}
	var names []string
	for i, set := range slices.Backward(raw) {
		var parts []string
		for j, a := range set {
			if text, ok := decoded[i][j].Value.(string); ok && javaKeywords[a.Type.String()] != "" {
				parts = append(parts, javaKeywords[a.Type.String()]+"="+specialInName.ReplaceAllStringFunc(text, escapeEach))
			} else {
				parts = append(parts, fmt.Sprintf("%s=#%x", a.Type, a.Value.FullBytes))
			}
		}
		names = append(names, strings.Join(parts, "+"))
	}
	return strings.Join(names, ","), nil
}

func escapeEach(s string) string { return `\` + strings.Join(strings.Split(s, ""), `\`) }

// principalRules is ssl.principal.mapping.rules. The first rule that matches the whole subject decides.
type principalRules []principalRule

type principalRule struct {
	pattern              *regexp.Regexp // nil for DEFAULT
	template, letterCase string
}

func parsePrincipalRules(text string) (rules principalRules, err error) {
	for strings.TrimSpace(text) != "" {
		match := mappingRule.FindStringSubmatch(text)
		if match == nil {
			return nil, fmt.Errorf("%.200q is not DEFAULT or RULE:pattern/replacement/ with an optional L or U", text)
		}
		rule := principalRule{template: javaGroup.ReplaceAllStringFunc(match[2], goTemplate), letterCase: match[3]}
		if !strings.HasPrefix(strings.TrimSpace(text), "DEFAULT") {
			if rule.pattern, err = regexp.Compile(`^(?:` + match[1] + `)$`); err != nil {
				return nil, err
			}
		}
		rules, text = append(rules, rule), text[len(match[0]):]
	}
	return rules, nil
}

// goTemplate translates an escape or a group reference of a Java replacement.
func goTemplate(java string) string {
	if java[0] == '$' {
		return "${" + java[1:] + "}"
	}
	return strings.ReplaceAll(java[1:], "$", "$$")
}

func (rules principalRules) apply(subject string) (string, error) {
	for _, r := range rules {
		if r.pattern == nil {
			return subject, nil
		}
		if !r.pattern.MatchString(subject) {
			continue
		}
		name := r.pattern.ReplaceAllString(subject, r.template)
		switch r.letterCase {
		case "L":
			name = strings.ToLower(name)
		case "U":
			name = strings.ToUpper(name)
		}
		return name, nil
	}
	return "", fmt.Errorf("no rule of ssl.principal.mapping.rules matches %.200q", subject)
}

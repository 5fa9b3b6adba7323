package auth

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A client certificate becomes a principal in two steps. Its subject is written as a distinguished name, and the rules of
// ssl.principal.mapping.rules (KIP-371) then turn that into a user's name.

var (
	// javaKeywords are the attributes that Java writes by name. It writes all others as an OID and DER.
	javaKeywords = map[string]string{
		"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
		"0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID",
	}
	// needsEscape matches what must be escaped in a value, or the value could pass for a further attribute.
	needsEscape = regexp.MustCompile(`[,=+<>#;"\\]|^ +| +$`)

	// mappingRule matches the first rule of a list. Its groups are the pattern, the replacement and the letter case.
	mappingRule = regexp.MustCompile(`^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)`)
	// javaReference matches an escape or a group reference in a replacement.
	javaReference = regexp.MustCompile(`\\.|\$\d`)
)

// attributeSET is one relative name with its values still encoded. The suffix makes encoding/asn1 read it as a set.
type attributeSET []struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// distinguishedName writes a subject as Java does (RFC 2253), so that ACLs which name certificates carry over from Kafka.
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
		var attributes []string
		for j, attribute := range set {
			keyword := javaKeywords[attribute.Type.String()]
			text, isText := decoded[i][j].Value.(string)
			if isText && keyword != "" {
				attributes = append(attributes, keyword+"="+needsEscape.ReplaceAllStringFunc(text, escapeEach))
			} else {
				attributes = append(attributes, fmt.Sprintf("%s=#%x", attribute.Type, attribute.Value.FullBytes))
			}
		}
		names = append(names, strings.Join(attributes, "+"))
	}
	return strings.Join(names, ","), nil
}

// escapeEach puts a backslash before each character.
func escapeEach(s string) string { return `\` + strings.Join(strings.Split(s, ""), `\`) }

// principalRules is ssl.principal.mapping.rules. The first rule that matches the whole subject decides.
type principalRules []principalRule

type principalRule struct {
	// pattern is nil for DEFAULT, which keeps the subject as it is.
	pattern *regexp.Regexp
	// template is the replacement in Go's syntax.
	template string
	// letterCase is "L" for lower case, "U" for upper case, or empty.
	letterCase string
}

func parsePrincipalRules(text string) (principalRules, error) {
	var rules principalRules
	for strings.TrimSpace(text) != "" {
		match := mappingRule.FindStringSubmatch(text)
		if match == nil {
			return nil, fmt.Errorf("%.200q is not DEFAULT or RULE:pattern/replacement/ with an optional L or U", text)
		}

		rule := principalRule{template: javaReference.ReplaceAllStringFunc(match[2], toGoTemplate), letterCase: match[3]}
		if !strings.HasPrefix(strings.TrimSpace(text), "DEFAULT") {
			pattern, err := regexp.Compile(`^(?:` + match[1] + `)$`)
			if err != nil {
				return nil, err
			}
			rule.pattern = pattern
		}
		rules = append(rules, rule)
		text = text[len(match[0]):]
	}
	return rules, nil
}

// toGoTemplate translates an escape or a group reference of a Java replacement.
func toGoTemplate(java string) string {
	if java[0] == '$' {
		return "${" + java[1:] + "}"
	}
	return strings.ReplaceAll(java[1:], "$", "$$")
}

// apply returns the user's name for a subject.
func (rules principalRules) apply(subject string) (string, error) {
	for _, rule := range rules {
		if rule.pattern == nil {
			return subject, nil
		}
		if !rule.pattern.MatchString(subject) {
			continue
		}

		name := rule.pattern.ReplaceAllString(subject, rule.template)
		switch rule.letterCase {
		case "L":
			name = strings.ToLower(name)
		case "U":
			name = strings.ToUpper(name)
		}
		return name, nil
	}
	return "", fmt.Errorf("no rule of ssl.principal.mapping.rules matches %.200q", subject)
}

package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/textfile"
)

// jaasServerSection is the section of a JAAS file that serves every listener without a section of its own.
const jaasServerSection = "KafkaServer"

var (
	// jaasToken matches the next token. Its alternatives are white space or a comment, which is its only group, and then a quoted
	// string, a punctuation mark and a word.
	jaasToken = regexp.MustCompile(`(?s)^(?:([\s\x{a0}\\]+|//[^\r\n]*|/\*.*?\*/)|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[{};=]|` +
		`(?:\$\{[^}]*\}|[^\s\x{a0}="';{}])+)`)
	jaasFlag     = regexp.MustCompile(`^(?i:required|requisite|sufficient|optional)$`)
	jaasEscapes  = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\'`, `'`, `\n`, "\n", `\t`, "\t", `\r`, "\r", `\`, "")
	jaasProperty = regexp.MustCompile(`\$\{([^}]*)\}`)
)

// A jaasModule is a login module with its options.
type jaasModule struct {
	class   string
	options map[string]string
}

// jaasTokens is the input that is still to be parsed. No error quotes it, since it holds passwords.
type jaasTokens []string

// tokenizeJAAS splits text into tokens, and drops white space and comments. A quoted string keeps its quotes.
func tokenizeJAAS(text string) (tokens jaasTokens, err error) {
	for text != "" {
		match := jaasToken.FindStringSubmatch(text)
		if match == nil {
			return nil, errors.New("has a quote that is not closed")
		}
		if match[1] == "" {
			tokens = append(tokens, match[0])
		}
		text = text[len(match[0]):]
	}
	return tokens, nil
}

// skip consumes the next token if it is that punctuation mark.
func (t *jaasTokens) skip(mark string) bool {
	if len(*t) == 0 || (*t)[0] != mark {
		return false
	}
	*t = (*t)[1:]
	return true
}

// word consumes the next token if it is a word or a quoted string.
func (t *jaasTokens) word() (string, bool) {
	if len(*t) == 0 || slices.Contains([]string{"{", "}", ";", "="}, (*t)[0]) {
		return "", false
	}
	word := (*t)[0]
	*t = (*t)[1:]
	if word[0] == '"' || word[0] == '\'' {
		word = jaasEscapes.Replace(word[1 : len(word)-1])
	}
	return word, true
}

// module consumes one login module: its class, a flag such as "required", its options and a semicolon. The semicolon may be
// missing at the end of the input.
func (t *jaasTokens) module() (jaasModule, error) {
	class, _ := t.word()
	flag, _ := t.word()
	if !jaasFlag.MatchString(flag) {
		return jaasModule{}, errors.New("must start with a login module and the word required")
	}

	module := jaasModule{class: class, options: map[string]string{}}
	for len(*t) > 0 && !t.skip(";") {
		name, hasName := t.word()
		hasSign := t.skip("=")
		value, hasValue := t.word()
		if !hasName || !hasSign || !hasValue {
			return jaasModule{}, errors.New(`must hold options such as user_alice="secret", and end with a semicolon`)
		}
		module.options[name] = value
	}
	return module, nil
}

// addUsers adds the passwords of the module's user_NAME options, which count only in PlainLoginModule. It refuses a module
// that is not Kafka's or Java's own, since that may check logins in any way.
func (m jaasModule) addUsers(users map[string]string) error {
	name := m.class[strings.LastIndexByte(m.class, '.')+1:]
	known := []string{"PlainLoginModule", "ScramLoginModule", "Krb5LoginModule", "OAuthBearerLoginModule", "DigestLoginModule"}
	if !slices.Contains(known, name) {
		return errors.New("the login module must be PlainLoginModule or ScramLoginModule")
	}

	for option, password := range m.options {
		user, isUser := strings.CutPrefix(option, "user_")
		if isUser && name == "PlainLoginModule" {
			users[user] = password
		}
	}
	return nil
}

// parseJAAS returns the users of PLAIN in a value of sasl.jaas.config.
func parseJAAS(entry string) (map[string]string, error) {
	tokens, err := tokenizeJAAS(entry)
	if err != nil {
		return nil, err
	}

	m, err := tokens.module()
	if err != nil {
		return nil, err
	}
	if len(tokens) > 0 {
		return nil, errors.New("must hold one login module, and nothing after its semicolon")
	}

	users := map[string]string{}
	return users, m.addUsers(users)
}

// formatJAAS returns the value of sasl.jaas.config that gives PLAIN these users.
func formatJAAS(users map[string]string) string {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	var options []string
	for user, password := range users {
		options = append(options, fmt.Sprintf(` "user_%s"="%s"`, quote.Replace(user), quote.Replace(password)))
	}
	slices.Sort(options)
	return "PlainLoginModule required" + strings.Join(options, "") + ";"
}

// jaasFile holds the login modules of a JAAS file, by section.
type jaasFile map[string][]jaasModule

func readJAASFile(path string) (jaasFile, error) {
	content, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	return parseJAASFile(string(content))
}

// parseJAASFile reads sections of the form `Name { module; ... };`. Errors give a section's position and not its name, which
// in a broken file may be part of a password.
func parseJAASFile(content string) (jaasFile, error) {
	tokens, err := tokenizeJAAS(content)
	if err != nil {
		return nil, err
	}

	file := jaasFile{}
	for len(tokens) > 0 {
		position := len(file) + 1
		section, named := tokens.word()
		if !named || !tokens.skip("{") {
			return nil, fmt.Errorf("section %d must start with a name and a brace, as in KafkaServer {", position)
		}
		if _, twice := file[section]; twice {
			return nil, fmt.Errorf("section %d has the name of an earlier one", position)
		}
		file[section] = nil
		for !tokens.skip("}") {
			m, err := tokens.module()
			if err != nil {
				return nil, fmt.Errorf("section %d must end with a brace, and each of its entries %w", position, err)
			}
			file[section] = append(file[section], m)
		}
		tokens.skip(";")
	}
	return file, nil
}

// plainUsers returns the users that the file gives a listener. As in Java, ${name} in a password is a system property.
func (f jaasFile) plainUsers(listener string, properties map[string]string) (map[string]string, error) {
	modules := f[strings.ToLower(listener)+"."+jaasServerSection]
	if modules == nil {
		modules = f[jaasServerSection]
	}
	if modules == nil {
		return nil, fmt.Errorf("has no section %[1]s or %[2]s.%[1]s", jaasServerSection, strings.ToLower(listener))
	}

	users := map[string]string{}
	// Going backwards lets the first module that names a user decide the password.
	for _, m := range slices.Backward(modules) {
		if err := m.addUsers(users); err != nil {
			return nil, err
		}
	}

	var err error
	for user, password := range users {
		users[user] = jaasProperty.ReplaceAllStringFunc(password, func(reference string) string {
			value, ok := properties[reference[len("${"):len(reference)-1]]
			if !ok {
				err = fmt.Errorf("the password of %q has a ${...} placeholder that no -D option of KAFKA_OPTS fills", user)
			}
			return value
		})
	}
	return users, err
}

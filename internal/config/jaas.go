package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/textfile"
)

// jaasServerSection is the section of a JAAS file that serves every listener without a section of its own.
const jaasServerSection = "KafkaServer"

var (
	// jaasToken matches the next token. Its alternatives are white space or a comment, which is its only group, and then a quoted
	// string, a punctuation mark and a word.
	jaasToken = lazyRegexp(`(?s)^(?:([\s\x{a0}\\]+|//[^\r\n]*|/\*.*?\*/)|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[{};=]|` +
		`(?:\$\{[^}]*\}|[^\s\x{a0}="';{}])+)`)
	jaasFlag     = lazyRegexp(`^(?i:required|requisite|sufficient|optional)$`)
	jaasEscapes  = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\'`, `'`, `\n`, "\n", `\t`, "\t", `\r`, "\r", `\`, "")
	jaasProperty = lazyRegexp(`\$\{([^}]*)\}`)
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
		match := jaasToken().FindStringSubmatch(text)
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
	if !jaasFlag().MatchString(flag) {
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
		return errors.New("the login module must be PlainLoginModule, ScramLoginModule, OAuthBearerLoginModule or Krb5LoginModule")
	}

	for option, password := range m.options {
		user, isUser := strings.CutPrefix(option, "user_")
		if isUser && name == "PlainLoginModule" {
			users[user] = password
		}
	}
	return nil
}

// ParseLoginModule returns the class and the options in a value of sasl.jaas.config.
func ParseLoginModule(entry string) (class string, options map[string]string, err error) {
	tokens, err := tokenizeJAAS(entry)
	if err != nil {
		return "", nil, err
	}

	m, err := tokens.module()
	if err != nil {
		return "", nil, err
	}
	if len(tokens) > 0 {
		return "", nil, errors.New("must hold one login module, and nothing after its semicolon")
	}
	return m.class, m.options, nil
}

// FormatLoginModule is the reverse of ParseLoginModule.
func FormatLoginModule(class string, options map[string]string) string {
	return jaasModule{class, options}.format()
}

// parseJAAS returns the users of PLAIN in a value of sasl.jaas.config.
func parseJAAS(entry string) (map[string]string, error) {
	class, options, err := ParseLoginModule(entry)
	if err != nil {
		return nil, err
	}
	users := map[string]string{}
	return users, jaasModule{class, options}.addUsers(users)
}

// formatJAAS returns the value of sasl.jaas.config that gives PLAIN these users.
func formatJAAS(users map[string]string) string {
	m := jaasModule{class: "PlainLoginModule", options: map[string]string{}}
	for user, password := range users {
		m.options["user_"+user] = password
	}
	return m.format()
}

// format returns the module as a value of sasl.jaas.config.
func (m jaasModule) format() string {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	var options []string
	for name, value := range m.options {
		options = append(options, fmt.Sprintf(` "%s"="%s"`, quote.Replace(name), quote.Replace(value)))
	}
	slices.Sort(options)
	return m.class + " required" + strings.Join(options, "") + ";"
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

// modulesOf returns the section of the file that serves a listener.
func (f jaasFile) modulesOf(listener string) ([]jaasModule, error) {
	modules := f[strings.ToLower(listener)+"."+jaasServerSection]
	if modules == nil {
		modules = f[jaasServerSection]
	}
	if modules == nil {
		return nil, fmt.Errorf("has no section %[1]s or %[2]s.%[1]s", jaasServerSection, strings.ToLower(listener))
	}
	return modules, nil
}

// plainUsers returns the users that the file gives a listener.
func (f jaasFile) plainUsers(listener string, properties map[string]string) (map[string]string, error) {
	modules, err := f.modulesOf(listener)
	if err != nil {
		return nil, err
	}

	users := map[string]string{}
	// Going backwards lets the first module that names a user decide the password.
	for _, m := range slices.Backward(modules) {
		if err := m.addUsers(users); err != nil {
			return nil, err
		}
	}
	return expandProperties(users, properties, "password")
}

// entry returns, as a value of sasl.jaas.config, the first module of that class which the file gives a listener, or "".
func (f jaasFile) entry(listener, class string, properties map[string]string) (string, error) {
	// A section that is missing has no such module either, and the caller knows whether one is needed.
	modules, _ := f.modulesOf(listener)
	i := slices.IndexFunc(modules, func(m jaasModule) bool { return strings.HasSuffix(m.class, class) })
	if i < 0 {
		return "", nil
	}
	options, err := expandProperties(modules[i].options, properties, "value")
	return jaasModule{class, options}.format(), err
}

// expandProperties replaces each ${name} in the values with that system property, as Java does. Noun is what errors call a value.
func expandProperties(values, properties map[string]string, noun string) (expanded map[string]string, err error) {
	expanded = map[string]string{}
	for name, text := range values {
		expanded[name] = jaasProperty().ReplaceAllStringFunc(text, func(reference string) string {
			value, ok := properties[reference[len("${"):len(reference)-1]]
			if !ok {
				err = fmt.Errorf("the %s of %q has a ${...} placeholder that no -D option of KAFKA_OPTS fills", noun, name)
			}
			return value
		})
	}
	return expanded, err
}

package config

import (
	"errors"
	"regexp"
	"strings"
)

var (
	jaasHead    = regexp.MustCompile(`^\s*([\w.$]+)\s+(?i:required|requisite|sufficient|optional)\b`)
	jaasOption  = regexp.MustCompile(`^\s*` + jaasWord + `\s*=\s*` + jaasWord)
	jaasEscapes = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\'`, `'`, `\n`, "\n", `\t`, "\t", `\r`, "\r", `\`, "")
)

const jaasWord = `("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s="';]+)`

// parseJAAS returns the passwords of the user_NAME options of a JAAS entry. Its errors quote nothing.
func parseJAAS(entry string) (map[string]string, error) {
	head := jaasHead.FindStringSubmatch(entry)
	if head == nil {
		return nil, errors.New("must start with a login module and the word required")
	}
	if !strings.HasSuffix(head[1], "PlainLoginModule") && !strings.HasSuffix(head[1], "ScramLoginModule") {
		return nil, errors.New("the login module must be PlainLoginModule or ScramLoginModule")
	}
	users, rest := map[string]string{}, entry[len(head[0]):]
	for option := jaasOption.FindStringSubmatch(rest); option != nil; option = jaasOption.FindStringSubmatch(rest) {
		if name, ok := strings.CutPrefix(unquoteJAAS(option[1]), "user_"); ok {
			users[name] = unquoteJAAS(option[2])
		}
		rest = rest[len(option[0]):]
	}
	if rest = strings.TrimSpace(rest); rest != ";" && rest != "" {
		return nil, errors.New(`must hold options such as user_alice="secret", and end with a semicolon`)
	}
	return users, nil
}

func unquoteJAAS(word string) string {
	if word[0] == '"' || word[0] == '\'' {
		return jaasEscapes.Replace(word[1 : len(word)-1])
	}
	return word
}

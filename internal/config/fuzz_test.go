package config

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"
)

// outside matches the settings and variables that make a start look a name up, or read a file of the fuzzer's choice.
var outside = regexp.MustCompile(`(?i)bootstrap|providers|_FILE|_CREDENTIALS|CONF_DIR|login|overrides\W.*[a-z]`)

func reachesOutside(text string) bool { return outside.MatchString(text) }

func FuzzJAASFile(f *testing.F) {
	f.Add("// c\nKafkaServer { a.PlainLoginModule required /* c */ user_a=\"${p}\" user_b=c; };\nClient { X optional; }")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parseJAASFile(text)
		if err != nil {
			return
		}
		users, err := file.plainUsers("A", map[string]string{"p": "q"})
		if err != nil {
			return
		}
		again, err := parseJAAS(formatJAAS(users))
		failsWith(t, "the users as a setting", err, "")
		equal(t, "the users as a setting", again, users)
	})
}

// FuzzProperties checks that any text is read without a panic, and that an escaped key and value come back whole.
func FuzzProperties(f *testing.F) {
	f.Add("a\\\n b = \\ud83d\\ude00\xe9\\", " v=😀\\")
	f.Fuzz(func(t *testing.T, text, value string) {
		values, _ := parseProperties([]byte(text))
		for k, v := range values {
			equal(t, "UTF-8", utf8.ValidString(k+v), true)
		}
		var escaped string
		for _, unit := range utf16.Encode([]rune(value)) {
			escaped += fmt.Sprintf(`\u%04X`, unit)
		}
		values, err := parseProperties([]byte("k" + escaped + "=" + escaped))
		failsWith(t, "escaped", err, "")
		equal(t, "escaped", values, map[string]string{"k" + string([]rune(value)): string([]rune(value))})
	})
}

// FuzzEnvironment also takes its text as a JAAS entry, and as a password in one.
func FuzzEnvironment(f *testing.F) {
	f.Add("KAFKA_CFG_NODE_ID=2\nKLAMM_SUPER_USERS=User:a; User:b\nKAFKA_PORT=tcp://10.0.0.1:9092\nCLUSTER_ID=abc")
	f.Add("KAFKA_ADVERTISED_LISTENERS=SSL://[::1]:1\nKLAMM_MAX_CONNECTIONS_PER_IP_OVERRIDES=[::1]:2,127.0.0.1:3")
	f.Add(`PlainLoginModule required user_a="b\"c" 'user_d'=e;`)
	root := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if !reachesOutside(text) {
			_, notes, err := Start{Environ: strings.Split("KLAMM_IN_IMAGE=true\n"+text, "\n"), root: root}.Load(t.Context())
			if err == nil && strings.ContainsAny(strings.Join(notes, ""), "\n\r\x1b") {
				t.Errorf("control characters in the notes %q", notes)
			}
		}
		if users, err := parseJAAS(text); err == nil && len(users) > strings.Count(text, "=") {
			t.Errorf("too many users: %q", users)
		}
		if users, err := parseJAAS(formatJAAS(map[string]string{"a": text})); err != nil || len(users) != 1 || users["a"] != text {
			t.Errorf("the password comes back as %q, %v", users, err)
		}
	})
}

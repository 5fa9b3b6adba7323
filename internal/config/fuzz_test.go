package config

import (
	"strings"
	"testing"
)

// FuzzEnvironment also takes its text as a JAAS entry, and as a password in one.
func FuzzEnvironment(f *testing.F) {
	f.Add("KAFKA_CFG_NODE_ID=2\nKLAMM_SUPER_USERS=User:a; User:b\nKAFKA_PORT=tcp://10.0.0.1:9092\nCLUSTER_ID=abc")
	f.Add("KAFKA_ADVERTISED_LISTENERS=SSL://[::1]:1\nKLAMM_MAX_CONNECTIONS_PER_IP_OVERRIDES=[::1]:2,127.0.0.1:3")
	f.Add(`PlainLoginModule required user_a="b\"c" 'user_d'=e;`)
	f.Fuzz(func(t *testing.T, text string) {
		environ := strings.Split(text, "\n")
		if _, notes, err := Load(append(FromEnv(environ), ImageDefaults(environ))...); err == nil && strings.ContainsAny(strings.Join(notes, ""), "\n\r\x1b") {
			t.Errorf("control characters in the notes %q", notes)
		}
		if users, err := parseJAAS(text); err == nil && len(users) > strings.Count(text, "=") {
			t.Errorf("too many users: %q", users)
		}
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text)
		if users, err := parseJAAS(`PlainLoginModule required user_a="` + quoted + `";`); err != nil || len(users) != 1 || users["a"] != text {
			t.Errorf("the password comes back as %q, %v", users, err)
		}
	})
}

package cli

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/broker/brokertest"
)

// patience bounds whatever a test waits for.
const patience = time.Minute

// shell runs commands as a user would.
type shell struct {
	t         *testing.T
	variables map[string]string
	input     string
	terminal  bool
	brokerEnv broker.Env
}

type result struct {
	status      int
	out, errors string
}

func newShell(t *testing.T, brokers ...string) shell {
	return shell{t: t, variables: map[string]string{"KLAMM_BROKERS": strings.Join(brokers, ",")}}
}

func startShell(t *testing.T, opts ...brokertest.Option) (shell, *brokertest.Cluster) {
	t.Parallel()
	c := brokertest.Start(t,
		append(opts, brokertest.Set("offsets.topic.num.partitions", "2"), brokertest.Set("transaction.state.log.num.partitions", "1"))...)
	return newShell(t, c.Addrs()...), c
}

func (sh shell) fed(input string) shell { sh.input = input; return sh }
func (sh shell) onTerminal() shell      { sh.terminal = true; return sh }

// run splits command at its spaces, and adds more as they are.
func (sh shell) run(ctx context.Context, command string, more ...string) result {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var out, errors strings.Builder
	env := Env{
		In: strings.NewReader(sh.input), Out: &out, Err: &errors,
		InTerminal: sh.terminal, OutTerminal: sh.terminal, ErrTerminal: sh.terminal,
		Getenv:     func(name string) string { return sh.variables[name] },
		ReadSecret: func() ([]byte, error) { return []byte(sh.input), nil },
		Broker:     sh.brokerEnv,
	}
	status := Run(ctx, &cobra.Command{Use: "klamm"}, env, append(strings.Fields(command), more...))
	if ctx.Err() == context.DeadlineExceeded {
		sh.t.Errorf("klamm %s did not end", command)
	}
	return result{status, out.String(), errors.String()}
}

func (sh shell) ok(command string, more ...string) string {
	sh.t.Helper()
	r := sh.run(sh.t.Context(), command, more...)
	if r.status != 0 {
		sh.t.Fatalf("klamm %s failed:\n%s%s", command, r.out, r.errors)
	}
	return r.out
}

func (sh shell) prints(command, want string) {
	sh.t.Helper()
	if got := sh.ok(command); got != want {
		sh.t.Errorf("klamm %s printed\n%q, want\n%q", command, got, want)
	}
}

// shows looks for each phrase, however the columns are padded.
func (sh shell) shows(command string, phrases ...string) {
	sh.t.Helper()
	contains(sh.t, sh.ok(command), phrases...)
}

func (sh shell) fails(command string, phrases ...string) result {
	sh.t.Helper()
	r := sh.run(sh.t.Context(), command)
	if r.status == 0 {
		sh.t.Fatalf("klamm %s succeeded:\n%s", command, r.out)
	}
	contains(sh.t, r.errors, phrases...)
	return r
}

func contains(t *testing.T, output string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(output), " "), phrase) {
			t.Errorf("no %q in:\n%s", phrase, output)
		}
	}
}

func decoded[T any](sh shell, command string) (value T) {
	sh.t.Helper()
	if err := json.Unmarshal([]byte(sh.ok(command, "--json")), &value); err != nil {
		sh.t.Fatalf("klamm %s --json: %v", command, err)
	}
	return value
}

func (sh shell) client(opts ...kgo.Opt) *kgo.Client {
	sh.t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(strings.Split(sh.variables["KLAMM_BROKERS"], ",")...),
		kgo.MetadataMinAge(20*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }))...)
	must(sh.t, err)
	sh.t.Cleanup(client.Close)
	return client
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

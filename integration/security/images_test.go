package security

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-mq/klamm/broker"
)

func TestBitnamisUsersLogInWithEveryMechanism(t *testing.T) {
	b, log, err := startWithConfig(t, broker.Config{Environ: []string{
		"KAFKA_CFG_LISTENERS=SASL_PLAINTEXT://127.0.0.1:0", "KAFKA_CLIENT_USERS=alice,bob", "KAFKA_CLIENT_PASSWORDS=apple-1,banana-2",
	}})
	if err != nil {
		t.Fatal(err)
	}
	for user, password := range map[string]string{"alice": "apple-1", "bob": "banana-2", "user": "bitnami"} {
		hashed := scram.Auth{User: user, Pass: password}
		unhashed := plain.Auth{User: user, Pass: password}
		for _, m := range []sasl.Mechanism{unhashed.AsMechanism(), hashed.AsSha256Mechanism(), hashed.AsSha512Mechanism()} {
			err := client(t, b.Addr(), kgo.SASL(m), kgo.RequestRetries(0)).Ping(bounded(t))
			if (err == nil) != (user != "user") {
				t.Errorf("%s logs in with %s: %v", user, m.Name(), err)
			}
		}
		if strings.Contains(log.String(), password) {
			t.Errorf("the log has the password of %s", user)
		}
	}
}

func TestLiveChangesReadNoFileAndTakeWhatIsHarmless(t *testing.T) {
	secrets := filepath.Join(t.TempDir(), "secrets.properties")
	if err := os.WriteFile(secrets, []byte("key=hunter2"), 0o600); err != nil {
		t.Fatal(err)
	}
	b, _, err := startWithConfig(t, broker.Config{Listen: "127.0.0.1:0", Settings: settings{"config.providers": "file"}})
	if err != nil {
		t.Fatal(err)
	}
	admin := kadm.NewClient(client(t, b.Addr()))
	alter := func(name, value string) kadm.AlterConfigsResponse {
		return must(admin.AlterBrokerConfigs(bounded(t), []kadm.AlterConfig{{Name: name, Value: &value}}, 1))[0]
	}
	for _, name := range []string{"sasl.kerberos.kinit.cmd", "log.retention.ms"} {
		if r := alter(name, "${file:"+secrets+":key}"); r.Err == nil || strings.Contains(r.ErrMessage, "hunter2") {
			t.Errorf("a placeholder in %s gives %v: %s", name, r.Err, r.ErrMessage)
		}
	}
	harmless := settings{"sasl.kerberos.min.time.before.relogin": "70000", "max.connections.per.ip.overrides": "localhost:50"}
	for name, value := range harmless {
		if r := alter(name, value); r.Err != nil {
			t.Errorf("%s is refused: %s", name, r.ErrMessage)
		}
	}
	described := settings{}
	for _, c := range must(admin.DescribeBrokerConfigs(bounded(t), 1))[0].Configs {
		described[c.Key] = c.MaybeValue()
	}
	if described["sasl.kerberos.min.time.before.relogin"] != "70000" || described["sasl.kerberos.kinit.cmd"] != "" {
		t.Errorf("the broker's settings are %v", described)
	}
}

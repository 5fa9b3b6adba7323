// Package kdc gives tests Kerberos tickets. Start runs MIT's KDC on loopback, from Debian's krb5-kdc and krb5-admin-server. Fake makes
// tickets by itself, and needs Go alone.
package kdc

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/integration/process"
)

const (
	// Realm is the realm of every principal.
	Realm = "KLAMM.TEST"
	// Service is the principal of a broker on loopback.
	Service = "kafka/127.0.0.1"

	startTimeout = 2 * time.Minute
)

// configTemplate serves the KDC and its clients. It takes the realm, the KDC's address and its directory. Nothing is looked up in the
// DNS, and only TCP is used.
const configTemplate = `[libdefaults]
 default_realm = %[1]s
 dns_lookup_kdc = false
 dns_lookup_realm = false
 dns_canonicalize_hostname = false
 rdns = false
 udp_preference_limit = 1
[realms]
 %[1]s = {
  kdc = %[2]s
  kdc_listen = ""
  kdc_tcp_listen = %[2]s
  database_name = %[3]s/principals
  key_stash_file = %[3]s/stash
 }
[logging]
 default = FILE:%[3]s/kdc.log
`

// KDC is a running KDC.
type KDC struct {
	// Config is the path of its krb5.conf.
	Config string
	t      testing.TB
	dir    string
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Start runs a KDC for the length of a test. It touches none of the system's Kerberos files.
func Start(t testing.TB) *KDC {
	t.Helper()
	port := must(process.ReservePort())
	t.Cleanup(port.Release)
	k := &KDC{t: t, dir: t.TempDir()}
	k.Config = filepath.Join(k.dir, "krb5.conf")
	if err := os.WriteFile(k.Config, fmt.Appendf(nil, configTemplate, Realm, port.Addr, k.dir), 0o600); err != nil {
		t.Fatal(err)
	}
	k.run("kdb5_util", "create", "-s", "-P", rand.Text())

	server, err := process.Spawn(k.command("krb5kdc", "-n"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		server.Kill()
		if t.Failed() {
			t.Logf("--- the KDC\n%s", process.Tail(filepath.Join(k.dir, "kdc.log")))
		}
	})
	for deadline := time.Now().Add(startTimeout); server.Running() && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", port.Addr); err == nil {
			_ = conn.Close()
			return k
		}
	}
	t.Fatal("the KDC did not start")
	return nil
}

// Env returns the variables that lead MIT's programs and libraries to this KDC and to its ticket cache.
func (k *KDC) Env() []string {
	return []string{"KRB5_CONFIG=" + k.Config, "KRB5_KDC_PROFILE=" + k.Config, "KRB5CCNAME=FILE:" + filepath.Join(k.dir, "tickets")}
}

func (k *KDC) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), k.Env()...)
	return cmd
}

func (k *KDC) run(name string, args ...string) {
	k.t.Helper()
	if out, err := k.command(name, args...).CombinedOutput(); err != nil {
		k.t.Fatalf("%s: %v\n%s", name, err, out)
	}
}

// AddPrincipal creates a principal that must preauthenticate, and returns the path of its keytab.
func (k *KDC) AddPrincipal(name string) string {
	k.t.Helper()
	keytab := filepath.Join(k.dir, rand.Text()+".keytab")
	k.run("kadmin.local", "addprinc", "-randkey", "+requires_preauth", name)
	k.AddKey(name, keytab)
	return keytab
}

// AddKey gives a principal a new key, and adds that to a keytab.
func (k *KDC) AddKey(name, keytab string) {
	k.t.Helper()
	k.run("kadmin.local", "ktadd", "-k", keytab, name)
}

// Kinit puts the principal's ticket into the cache that Env names.
func (k *KDC) Kinit(name, keytab string) {
	k.t.Helper()
	k.run("kinit", "-k", "-t", keytab, name)
}

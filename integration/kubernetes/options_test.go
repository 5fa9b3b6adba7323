//go:build kubernetes

package kubernetes

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-mq/klamm/integration/issuer"
	"github.com/klamm-mq/klamm/integration/kdc"
	"github.com/klamm-mq/klamm/integration/minio"
	"github.com/klamm-mq/klamm/internal/clientconfig"
)

const (
	adminPassword, scrapePassword = `pass "word" $(POD_INDEX) \`, "only for scrapes"
	issuerURL                     = "https://login.example.test"
)

var outsideAddresses = []string{
	"kafka-0.example.test:9094", "kafka-1.example.test:9094", "kafka-2.example.test:443", "kafka-3.example.test:9094",
}

// everyOption returns values for four brokers that turn on all that the chart has.
func everyOption(storeURL string) object {
	return object{
		"replicas": 4, "existingSecret": "own", "spread": object{"zones": "required", "nodes": "required"},
		"tls":      object{"enabled": true, "existingSecret": "certificate"},
		"registry": object{"enabled": true},
		"external": object{"enabled": true, "addresses": outsideAddresses, "loadBalancerSourceRanges": []string{"192.0.2.0/24"}},
		"tiering":  object{"enabled": true, "endpoint": storeURL, "bucket": "klamm", "prefix": "a/b", "existingSecret": "bucket"},
		"metrics":  object{"serviceMonitor": object{"enabled": true, "existingSecret": "scrape"}, "alerts": object{"enabled": true}},
		"auth": object{
			"enabled": true, "superUsers": []string{"User:alice"}, "mechanisms": []string{"SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI"},
		},
		"extraSecrets": []string{"logins"},
		"settings": object{
			"sasl.oauthbearer.jwks.endpoint.url": "file:///etc/klamm/secrets/logins/jwks.json",
			"sasl.oauthbearer.expected.issuer":   issuerURL, "sasl.oauthbearer.expected.audience": issuer.Audience,
			"sasl.kerberos.service.name": "kafka", "listener.name.internal.sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
		},
		"extraEnv": []object{{
			"name": "KLAMM_LISTENER_NAME_EXTERNAL_GSSAPI_SASL_JAAS_CONFIG",
			"value": `com.sun.security.auth.module.Krb5LoginModule required keyTab="/etc/klamm/secrets/logins/$(POD_INDEX).keytab" ` +
				`principal="kafka/kafka-$(POD_INDEX).example.test@` + kdc.Realm + `";`,
		}},
	}
}

// secureRelease is a release with everyOption, and the services around it.
type secureRelease struct {
	*release
	ca     *identity
	issuer issuer.Issuer
	kdc    *kdc.KDC
}

func TestEveryOption(t *testing.T) {
	t.Parallel()
	r := installEveryOption(t)
	r.awaitHealth(4)
	admin := kgo.SASL(scram.Auth{User: "admin", Pass: adminPassword}.AsSha512Mechanism())
	load := r.startLoad("orders", "--set remote.storage.enable=true --set remote.upload.interval.ms=500", r.fromOutside(admin)...)

	r.checkLogins()
	r.checkRegistry()
	r.checkScrapes()
	eventually(t, "every partition has records in the bucket", func() bool {
		return gjson.Get(r.klamm("topic describe orders --json"), "partitions.#(remote.remote_bytes>0)#|#").Int() == partitions
	})
	r.checkRenewal()

	r.helmRefuses("broker 3 still holds", upgradeArgs("--set=replicas=3")...)
	r.klamm("cluster drain 3 --yes")
	r.upgrade("--set=replicas=3")
	load.finish()
}

func TestTurningOnTLSAndLogins(t *testing.T) {
	t.Parallel()
	r := &secureRelease{release: newRelease(t), ca: newIdentity(nil, "authority")}
	r.createSecret("certificate", r.newCertificate("first"))
	r.install()
	load := r.startLoad("orders", "")
	load.stop()

	const mode = `--set=settings.cluster\.tls\.mode=`
	r.upgrade("--set=tls.enabled=true,tls.existingSecret=certificate,auth.enabled=true", mode+"accepted")
	r.upgrade(mode + "preferred")
	r.upgrade(mode + "required")
	if warnings := r.awaitHealth(3).Get("warnings"); len(warnings.Array()) > 0 {
		t.Errorf("the cluster warns of %s", warnings)
	}
	if read := strings.Count(r.klamm("consume orders --exit"), "\n"); read != len(load.acknowledged) {
		t.Errorf("%d of %d records are left", read, len(load.acknowledged))
	}
}

func installEveryOption(t *testing.T) *secureRelease {
	r := &secureRelease{
		release: newRelease(t), ca: newIdentity(nil, "authority"), kdc: kdc.Start(t),
		issuer: issuer.Issuer{URL: issuerURL, Key: issuer.NewKey(jose.ES256)},
	}
	store := must(minio.Start(t.Context(), t.TempDir()))
	t.Cleanup(store.Close)
	// The pods cannot reach the test's loopback.
	port := must(net.Listen("tcp", gateway+":0"))
	proxy := &http.Server{Handler: httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: store.Addr})}
	go func() { _ = proxy.Serve(port) }()
	t.Cleanup(func() { _ = proxy.Close() })

	logins := map[string][]byte{"jwks.json": issuer.KeySet(r.issuer.Key)}
	for id := range outsideAddresses {
		logins[fmt.Sprint(id, ".keytab")] = must(os.ReadFile(r.kdc.AddPrincipal(fmt.Sprintf("kafka/kafka-%d.example.test", id))))
	}
	r.createSecret("logins", logins)
	r.createSecret("certificate", r.newCertificate("first"))
	r.createSecret("own", map[string][]byte{"cluster-secret": []byte("only for tests"), "admin-password": []byte(adminPassword)})
	r.createSecret("scrape", map[string][]byte{"username": []byte("prometheus"), "password": []byte(scrapePassword)})
	r.createSecret("bucket", map[string][]byte{
		"access-key": []byte(store.Settings()["remote.s3.access.key"]), "secret-key": []byte(store.Settings()["remote.s3.secret.key"]),
	})
	r.defineMonitoringKind("ServiceMonitor")
	r.defineMonitoringKind("PrometheusRule")

	r.install(valuesFlag(everyOption("http://" + port.Addr().String())))
	return r
}

// defineMonitoringKind stands in for the Prometheus Operator's definition. It takes any content.
func (r *release) defineMonitoringKind(kind string) {
	const definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	plural := strings.ToLower(kind) + "s"
	if r.get(definitions + "/" + plural + ".monitoring.coreos.com").Exists() {
		return
	}
	schema := object{"openAPIV3Schema": object{"type": "object", "x-kubernetes-preserve-unknown-fields": true}}
	r.change(http.MethodPost, definitions, object{
		"metadata": object{"name": plural + ".monitoring.coreos.com"},
		"spec": object{
			"group": "monitoring.coreos.com", "scope": "Namespaced", "names": object{"kind": kind, "plural": plural},
			"versions": []object{{"name": "v1", "served": true, "storage": true, "schema": schema}},
		},
	})
	eventually(r.t, kind+" is served", func() bool { return strings.Contains(r.get("/apis/monitoring.coreos.com/v1").Raw, kind) })
}

// newCertificate returns the data of a secret, with the host names that docs/kubernetes.md asks for.
func (r *secureRelease) newCertificate(name string) map[string][]byte {
	own := newIdentity(r.ca, name, r.host(), "*.klamm-brokers."+r.namespace+".svc.cluster.local", "*.example.test")
	return map[string][]byte{"tls.crt": own.certificatePEM(), "tls.key": own.keyPEM(), "ca.crt": r.ca.certificatePEM()}
}

// fromOutside returns the options of a client that can reach nothing but the brokers' own Services, as through load balancers.
func (r *secureRelease) fromOutside(more ...kgo.Opt) []kgo.Opt {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(address)
		service := "klamm-" + strings.TrimSuffix(strings.TrimPrefix(host, "kafka-"), ".example.test") + "-external"
		found := r.endpointSlices(r.namespace, service)
		if r.get(r.path("services", service)).Get("spec.ports.0.port").String() != port || len(found) != 1 ||
			found[0].Get("endpoints.#(conditions.ready==true)#|#").Int() != 1 {
			return nil, &net.OpError{Op: "dial", Net: network, Err: fmt.Errorf("no Service leads from %s to one pod", address)}
		}
		dialer := tls.Dialer{Config: r.ca.trusting(host), NetDialer: &net.Dialer{Timeout: dialTimeout}}
		return dialer.DialContext(ctx, network, found[0].Get("endpoints.0.addresses.0").Str+":"+found[0].Get("ports.0.port").String())
	}
	return append([]kgo.Opt{kgo.SeedBrokers(outsideAddresses[:3]...), kgo.Dialer(dial)}, more...)
}

func (r *secureRelease) checkLogins() {
	r.klamm("topic create logins")
	produce := func(login kgo.Opt) error {
		client := newClient(r.t, r.fromOutside(login)...)
		defer client.Close()
		return client.ProduceSync(bounded(r.t), &kgo.Record{Topic: "logins"}).FirstErr()
	}
	token := func(user string) kgo.Opt { return kgo.SASL(oauth.Auth{Token: r.issuer.Token(user)}.AsMechanism()) }
	kerberos := must(clientconfig.New(map[string]string{
		"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "GSSAPI", "sasl.kerberos.service.name": "kafka",
		"sasl.kerberos.keytab": r.kdc.AddPrincipal("alice"), "sasl.kerberos.principal": "alice@" + kdc.Realm,
	}, clientconfig.Env{Getenv: func(name string) string { return map[string]string{"KRB5_CONFIG": r.kdc.Config}[name] }}))

	if err := errors.Join(produce(token("alice")), produce(kgo.SASL(kerberos.SASL))); err != nil {
		r.t.Errorf("a super user with a token, and with a ticket: %v", err)
	}
	if err := produce(token("bob")); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		r.t.Errorf("a user without rights: %v", err)
	}
}

// callHTTPS makes a POST if it has a body, and logs in if it has a user.
func callHTTPS(t *testing.T, trust *tls.Config, address, body, user, password string) (status int, answer string) {
	t.Helper()
	req := must(http.NewRequestWithContext(bounded(t), http.MethodGet, address, strings.NewReader(body)))
	if body != "" {
		req.Method = http.MethodPost
		req.Header.Set("Content-Type", "application/json")
	}
	if user != "" {
		req.SetBasicAuth(user, password)
	}
	resp, err := (&http.Transport{DialContext: dialInside, TLSClientConfig: trust, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode, string(must(io.ReadAll(resp.Body)))
}

func (r *secureRelease) checkRegistry() {
	port := r.endpointSlices(r.namespace, "klamm")[0].Get(`ports.#(name=="registry").port`).String()
	address, schema := "https://"+r.host()+":"+port+"/subjects/orders-value/versions", `{"schema": "\"string\""}`
	if status, answer := callHTTPS(r.t, r.ca.trusting(""), address, schema, "", ""); status != http.StatusUnauthorized {
		r.t.Errorf("the registry, without a login: %d %s", status, answer)
	}
	if status, answer := callHTTPS(r.t, r.ca.trusting(""), address, schema, "admin", adminPassword); gjson.Get(answer, "id").Int() != 1 {
		r.t.Errorf("the registry: %d %s", status, answer)
	}
}

// checkScrapes does what the ServiceMonitor asks of Prometheus.
func (r *secureRelease) checkScrapes() {
	create := r.exec("user create prometheus")
	create.Stdin = strings.NewReader(scrapePassword + "\n")
	if out, err := create.CombinedOutput(); err != nil {
		r.t.Fatalf("%v\n%s", err, out)
	}
	r.klamm("acl create --principal prometheus --allow describe --cluster")

	monitor := r.get("/apis/monitoring.coreos.com/v1/namespaces/" + r.namespace + "/servicemonitors/klamm").Get("spec")
	endpoint := monitor.Get("endpoints.0")
	secret := func(path string) string {
		return dataOf(r.get(r.path("secrets", endpoint.Get(path+".name").Str)))[endpoint.Get(path+".key").Str]
	}
	trust := newIdentity(nil, "another authority").trusting(endpoint.Get("tlsConfig.serverName").Str)
	trust.RootCAs.AppendCertsFromPEM([]byte(secret("tlsConfig.ca.secret")))
	var selector []string
	for label, value := range monitor.Get("selector.matchLabels").Map() {
		selector = append(selector, label+"="+value.Str)
	}

	scraped := 0
	for _, service := range r.get(r.path("services?labelSelector=" + strings.Join(selector, ","))).Get("items.#.metadata.name").Array() {
		slice := r.endpointSlices(r.namespace, service.Str)[0]
		port := slice.Get(`ports.#(name=="` + endpoint.Get("port").Str + `").port`).String()
		for _, ip := range slice.Get("endpoints.#.addresses.0").Array() {
			address := endpoint.Get("scheme").Str + "://" + ip.Str + ":" + port + endpoint.Get("path").Str
			status, answer := callHTTPS(r.t, trust, address, "", secret("basicAuth.username"), secret("basicAuth.password"))
			if !strings.Contains(answer, "\nklamm_raft_term") {
				r.t.Errorf("%s: %d %.200s", address, status, answer)
			}
			scraped++
		}
	}
	if scraped != len(outsideAddresses) {
		r.t.Errorf("%d targets were scraped", scraped)
	}
}

func (r *secureRelease) checkRenewal() {
	r.change(http.MethodPatch, r.path("secrets", "certificate"), object{"data": r.newCertificate("renewed")})
	noError(r.broker(1).projectFiles())
	conn := must(tls.Dial("tcp", r.broker(1).address("kafka"), r.ca.trusting(r.host())))
	defer conn.Close()
	if name := conn.ConnectionState().PeerCertificates[0].Subject.CommonName; name != "renewed" {
		r.t.Errorf("the broker shows the certificate %q", name)
	}
}

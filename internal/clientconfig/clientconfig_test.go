package clientconfig

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/integration/issuer"
	"github.com/klamm-mq/klamm/internal/simnet"
)

const loginModule = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required "

// load reads text as a properties file. No other file exists but "/token", and no address can be reached without dial.
func load(text string, dial func(context.Context, string) (net.Conn, error)) (*Config, error) {
	if dial == nil {
		dial = func(context.Context, string) (net.Conn, error) { return nil, errors.New("no network") }
	}
	return Load("client.properties", Env{
		Dial:   dial,
		Getenv: func(name string) string { return map[string]string{"SECRET": "from-env"}[name] },
		ReadFile: func(path string) ([]byte, error) {
			if content, ok := map[string]string{"client.properties": text, "/token": "from-file\r\n"}[path]; ok {
				return []byte(content), nil
			}
			return nil, fs.ErrNotExist
		},
	})
}

func TestLogins(t *testing.T) {
	for text, want := range map[string]string{
		"sasl.mechanism=PLAIN\n" + loginModule + `username="al ice" password='a"b${c:d}';`:          "\x00al ice\x00a\"b${c:d}",
		"SASL.Mechanisms = plain \r\nsasl.username: alice\r\nsasl.password=pw\r\n":                  "\x00alice\x00pw",
		"config.providers=env\nsasl.mechanism=PLAIN\nsasl.username=a\nsasl.password=${env:SECRET}":  "\x00a\x00from-env",
		"sasl.mechanism=SCRAM-SHA-512\n" + loginModule + "username=alice password=pw;":              "n,,n=alice,r=",
		"sasl.mechanism=SCRAM-SHA-256\n" + loginModule + "username=id password=pw tokenauth=true;":  ",tokenauth=true",
		"sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token=abc\n" + loginModule + "extension_a=b;": "auth=Bearer abc\x01a=b\x01",
		"sasl.mechanism=OAUTHBEARER\n" + TokenURLSetting + "=file:///token":                         "auth=Bearer from-file\x01",
	} {
		c, err := load("\uFEFFbootstrap.servers=a:1, SSL://b:2,\nsecurity.protocol=SASL_SSL\n"+text, nil)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		_, first, err := c.SASL.Authenticate(t.Context(), "a:1")
		if err != nil || !strings.Contains(string(first), want) || c.TLS == nil || !slices.Equal(c.Brokers, []string{"a:1", "b:2"}) {
			t.Errorf("%s: sends %q to %v: %v", text, first, c.Brokers, err)
		}
	}
}

func TestWhatCannotBeObeyedIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"security.protocol=TLS":                                 "security.protocol",
		"ssl.truststore.location=/missing":                      "trust store",
		"ssl.ca.location=/token":                                "holds no PEM certificate",
		"ssl.enabled.protocols=TLSv1.1":                         "no safe suite",
		"sasl.mechanism=AWS_MSK_IAM":                            "sasl.mechanism",
		"sasl.login.callback.handler.class=com.example.Handler": "not supported",
		loginModule + `username="a" password="hunter2";`:        "its default is GSSAPI",
		loginModule + `username="a" password="hunter2`:          "quote that is not closed",
		"sasl.mechanism=PLAIN\nsasl.password=hunter2":           "needs the options username",
		"sasl.mechanism=OAUTHBEARER":                            TokenURLSetting,
		"config.providers=env\nsasl.password=${env:UNSET}":      "not set",
	} {
		_, err := load("security.protocol=SASL_SSL\n"+text, nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestTokenIsRenewedEarlyAndOutlastsTheIssuer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := issuer.NewMock("http://issuer:80")
		host := simnet.New().Host("issuer")
		listener, err := host.Listen("issuer:80")
		if err != nil {
			t.Fatal(err)
		}
		server := &http.Server{Handler: mock}
		go func() { _ = server.Serve(listener) }()
		defer server.Close()

		c, err := load("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n"+TokenURLSetting+"="+mock.TokenURL()+"\n"+
			loginModule+"clientId="+issuer.ClientID+" clientSecret="+issuer.ClientSecret+";", host.Dial)
		if err != nil {
			t.Fatal(err)
		}
		// Tokens last an hour.
		for _, step := range []struct {
			after   time.Duration
			down    bool
			grants  int64
			wantErr error
		}{
			{0, false, 1, nil}, {47 * time.Minute, false, 1, nil}, {2 * time.Minute, false, 2, nil},
			{55 * time.Minute, true, 2, nil}, {6 * time.Minute, true, 2, ErrNoToken}, {time.Second, false, 3, nil},
		} {
			time.Sleep(step.after)
			mock.Down.Store(step.down)
			if _, _, err := c.SASL.Authenticate(t.Context(), "a:1"); !errors.Is(err, step.wantErr) || mock.Grants.Load() != step.grants {
				t.Errorf("%+v: %v after %d grants", step, err, mock.Grants.Load())
			}
		}
	})
}

// FuzzLoad checks that no file gets less protection than its security.protocol asks for.
func FuzzLoad(f *testing.F) {
	f.Add("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n" + loginModule + "username=a password=b;\nssl.cipher.suites=")
	f.Add("security.protocol=sasl_plaintext\nsasl.mechanism=OAUTHBEARER\n" + TokenURLSetting + "=file:/token")
	f.Fuzz(func(t *testing.T, text string) {
		// A provider would read the real files of this machine.
		if strings.Contains(text, "$") || strings.Contains(text, `\u`) {
			return
		}
		c, err := load(text, nil)
		if err != nil {
			return
		}
		protocol := strings.ToUpper(c.Values["security.protocol"])
		if strings.Contains(protocol, "SSL") != (c.TLS != nil) || strings.Contains(protocol, "SASL") != (c.SASL != nil) {
			t.Fatalf("%s gives TLS %v and SASL %v", protocol, c.TLS != nil, c.SASL != nil)
		}
	})
}

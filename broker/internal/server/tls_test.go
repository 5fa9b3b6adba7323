package server

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/config"
)

// connectOverTLS serves a real socket with TLS, and dials it.
func (h *harness) connectOverTLS(t *testing.T) *client {
	check := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	public, private, err := ed25519.GenerateKey(rand.Reader)
	check(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	path := filepath.Join(t.TempDir(), "keystore.pem")
	check(certificateErr, keyErr, os.WriteFile(path, slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
	), 0o600))

	settings := config.Security{KeystoreLocation: path, PrincipalMappingRules: "DEFAULT", EnabledProtocols: []string{"TLSv1.3"}}
	secured, err := auth.NewTLS(settings, nil, zerolog.Nop())
	check(err)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	h.Serve(secured.Listener(l), ListenerInfo{Name: "TEST"})
	conn, err := tls.Dial("tcp", l.Addr().String(), &tls.Config{InsecureSkipVerify: true})
	check(err)
	return newClient(t, conn)
}

func TestRequestsOfEverySizeOverTLS(t *testing.T) {
	h := newHarness(t, Options{})
	c := h.connectOverTLS(t)

	// Some of these end exactly where one of the buffers does.
	overhead := len(produce(1, 1, 200)) - 200
	for _, size := range []int{200, firstReadSize, 2 * fewBytes, tlsRecordSize, readSize, 3 * readSize} {
		for offBy := -2; offBy <= 2; offBy++ {
			request := produce(1, 1, size-overhead+offBy)
			c.send(request)
			c.expect(1)
			h.let(1)
			c.send(request, heartbeat(2), request, metadata(3))
			c.expect(1, 2, 1, 3)
		}
	}
	if h.damaged.Load() {
		t.Error("a request was damaged")
	}

	h.Close()
	if held := h.heldBytes.Load(); held != 0 {
		t.Errorf("%d bytes still count as held", held)
	}
}

//go:build tiering

package objectstore_test

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/klamm-mq/klamm/integration/minio"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/remotelog"
)

func TestRealStore(t *testing.T) {
	server, err := minio.Start(t.Context(), t.TempDir())
	must(t, err)
	defer server.Close()
	store, err := server.Open(nil)
	must(t, err)
	defer store.Close()

	t.Run("contract", func(t *testing.T) { checkContract(t, objectstore.NewMonitor(store)) })
	t.Run("a listing of several pages", func(t *testing.T) {
		const keys = 1100
		const writers = 20 // The store syncs each object.
		var wg sync.WaitGroup
		for first := range writers {
			wg.Go(func() {
				for i := first; i < keys; i += writers {
					if err := store.Put(t.Context(), fmt.Sprintf("many/%04d", i), strings.NewReader("x"), 1); err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
		if got := list(t, store, "many/"); len(got) != keys || got[keys-1] != "1099" {
			t.Errorf("%d keys are listed", len(got))
		}
	})
	t.Run("the largest object", func(t *testing.T) {
		data := make([]byte, remotelog.MaxObjectBytes+1000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		must(t, store.Put(t.Context(), "large", struct{ io.Reader }{bytes.NewReader(data)}, int64(len(data))))
		got, err := objectstore.ReadAll(t.Context(), store, "large", remotelog.MaxObjectBytes, 1000)
		if err != nil || !bytes.Equal(got, data[remotelog.MaxObjectBytes:]) {
			t.Errorf("its end is wrong: %v", err)
		}
	})
	// Either would make a broker report damage, or take a listing for empty.
	t.Run("wrong settings are no missing object", func(t *testing.T) {
		for name, value := range map[string]string{"remote.s3.bucket": "missing", "remote.s3.secret.key": "mistyped"} {
			wrong, err := server.Open(map[string]string{name: value})
			must(t, err)
			_, err = objectstore.ReadAll(t.Context(), wrong, "large", 0, 1)
			if err == nil || errors.Is(err, objectstore.ErrNotFound) || wrong.List(t.Context(), "many/", func(string) {}) == nil {
				t.Errorf("with a wrong %s, a read gives %v", name, err)
			}
			wrong.Close()
		}
	})
}

func TestRealStoreOverHTTPS(t *testing.T) {
	server, err := minio.StartTLS(t.Context(), t.TempDir())
	must(t, err)
	defer server.Close()
	store, err := server.Open(nil)
	must(t, err)
	defer store.Close()
	checkContract(t, objectstore.NewMonitor(store))

	const setting = "remote.s3.truststore.location"
	stranger, err := minio.WriteCertificates(t.TempDir())
	must(t, err)
	for whose, path := range map[string]string{"the system's": "", "another's": stranger} {
		settings, _, err := config.Load(config.FromMap(server.Settings()))
		must(t, err)
		settings.Remote.Truststore = path
		distrustful, err := objectstore.NewS3(&settings.Remote, minio.DialLoopback, os.ReadFile)
		must(t, err)
		err = distrustful.Put(t.Context(), "secret", strings.NewReader("x"), 1)
		if _, refused := errors.AsType[x509.UnknownAuthorityError](err); !refused {
			t.Errorf("with %s authorities, a PUT gives %v", whose, err)
		}
		distrustful.Close()
	}
	if _, err := server.Open(map[string]string{setting: stranger + ".missing"}); err == nil || !strings.Contains(err.Error(), setting) {
		t.Errorf("a missing trust store gives %v", err)
	}
}

// Package minio runs a real object store on loopback, for the tests and benchmarks of tiered storage. install.sh installs it.
package minio

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	s3 "github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/keystore"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/retry"
)

const (
	bucket, region       = "klamm", "us-east-1"
	accessKey, secretKey = "test", "for-tests-only"
	startTimeout         = time.Minute
)

// Server is a MinIO process with one bucket.
type Server struct {
	*process.Child
	Addr string
	dir  string
	port *process.Port
	// authority is the path of the certificate that signs the server's, or empty for plain HTTP.
	authority string
}

// Binary returns the path of the server: the one on the PATH, or else the one that install.sh has installed.
func Binary() (string, error) {
	if path, err := exec.LookPath("minio"); err == nil {
		return path, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path, err := exec.LookPath(filepath.Join(cache, "klamm", "minio", "bin", "minio"))
	if err != nil {
		return "", fmt.Errorf("put minio on the PATH, or run integration/minio/install.sh: %w", err)
	}
	return path, nil
}

// Start runs a server in a new directory under parent. The caller closes it.
func Start(ctx context.Context, parent string) (*Server, error) { return start(ctx, parent, false) }

// StartTLS is Start for HTTPS, with a certificate from an authority that only the server's Settings name.
func StartTLS(ctx context.Context, parent string) (*Server, error) { return start(ctx, parent, true) }

func start(ctx context.Context, parent string, secure bool) (_ *Server, err error) {
	binary, err := Binary()
	if err != nil {
		return nil, err
	}
	s := &Server{}
	s.port, err = process.ReservePort()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	s.Addr = s.port.Addr
	s.dir, err = os.MkdirTemp(parent, "minio")
	if err != nil {
		return nil, err
	}
	if secure {
		s.authority, err = WriteCertificates(s.dir)
		if err != nil {
			return nil, err
		}
	}
	output, err := os.Create(filepath.Join(s.dir, "output"))
	if err != nil {
		return nil, err
	}
	defer output.Close()

	cmd := exec.Command(binary, "server", "--quiet", "--address", s.Addr, "--certs-dir", s.dir, filepath.Join(s.dir, "data"))
	cmd.Stdout, cmd.Stderr = output, output
	// It inherits nothing. By default it would look for updates, and serve a console on every interface.
	cmd.Env = []string{
		"HOME=" + s.dir, "MINIO_ROOT_USER=" + accessKey, "MINIO_ROOT_PASSWORD=" + secretKey,
		"MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off", "MINIO_BROWSER=off", "MINIO_CI_CD=1",
	}
	s.Child, err = process.Spawn(cmd)
	if err != nil {
		return nil, err
	}
	if err := s.makeBucket(ctx); err != nil {
		return nil, fmt.Errorf("%w; minio has printed:\n%s", err, process.Tail(output.Name()))
	}
	return s, nil
}

// plainClient returns the library's own client. The caller closes the transport's connections.
func (s *Server) plainClient() (*s3.Client, *http.Transport, error) {
	secured, err := keystore.ClientConfig(config.ClientTLS(map[string]string{"ssl.truststore.location": s.authority}), os.ReadFile)
	if err != nil {
		return nil, nil, err
	}
	transport := &http.Transport{
		DialContext:     func(ctx context.Context, _, addr string) (net.Conn, error) { return DialLoopback(ctx, addr) },
		TLSClientConfig: secured,
	}
	client, err := s3.New(s.Addr, &s3.Options{
		Creds: credentials.NewStaticV4(accessKey, secretKey, ""), Secure: s.authority != "", Region: region, Transport: transport,
		MaxRetries: 1,
	})
	return client, transport, err
}

// PutUnchecked is the cheapest PUT that there is: one request, with no hash or checksum of the data.
func (s *Server) PutUnchecked(ctx context.Context, key string, data []byte) error {
	client, transport, err := s.plainClient()
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	options := s3.PutObjectOptions{DisableMultipart: true, DisableContentSha256: true}
	_, err = client.PutObject(ctx, bucket, key, bytes.NewReader(data), int64(len(data)), options)
	return err
}

func (s *Server) makeBucket(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	client, transport, err := s.plainClient()
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	for {
		err := client.MakeBucket(ctx, bucket, s3.MakeBucketOptions{})
		if err == nil || !s.Running() || !retry.Sleep(ctx, nil, 50*time.Millisecond) {
			return err
		}
	}
}

// Settings returns those with which a broker uses the bucket.
func (s *Server) Settings() map[string]string {
	settings := map[string]string{
		"remote.log.storage.system.enable": "true", "remote.s3.endpoint": "http://" + s.Addr, "remote.s3.bucket": bucket,
		"remote.s3.region": region, "remote.s3.access.key": accessKey, "remote.s3.secret.key": secretKey,
	}
	if s.authority != "" {
		settings["remote.s3.endpoint"], settings["remote.s3.truststore.location"] = "https://"+s.Addr, s.authority
	}
	return settings
}

// Open returns a broker's client for the bucket, with some settings changed.
func (s *Server) Open(changes map[string]string) (*objectstore.S3, error) {
	settings, _, err := config.Load(config.FromMap(changes), config.FromMap(s.Settings()))
	if err != nil {
		return nil, err
	}
	return objectstore.NewS3(&settings.Remote, DialLoopback, os.ReadFile)
}

// Close kills the server, and deletes its directory.
func (s *Server) Close() {
	if s.Child != nil {
		s.Kill()
	}
	s.port.Release()
	_ = os.RemoveAll(s.dir) // It is temporary anyway.
}

// DialLoopback refuses every other address, and any name, so that no default of a library can lead a test off the machine.
func DialLoopback(ctx context.Context, addr string) (net.Conn, error) {
	if parsed, err := netip.ParseAddrPort(addr); err != nil || !parsed.Addr().IsLoopback() {
		return nil, fmt.Errorf("a test may only connect to loopback, not to %s", addr)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

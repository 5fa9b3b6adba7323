// Package minio runs a real object store on loopback, for the tests and benchmarks of tiered storage. install.sh installs it.
package minio

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	s3 "github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/internal/config"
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
func Start(ctx context.Context, parent string) (_ *Server, err error) {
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
	output, err := os.Create(filepath.Join(s.dir, "output"))
	if err != nil {
		return nil, err
	}
	defer output.Close()

	cmd := exec.Command(binary, "server", "--quiet", "--address", s.Addr, filepath.Join(s.dir, "data"))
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

func (s *Server) makeBucket(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	transport, err := s3.DefaultTransport(false)
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	transport.DialContext = func(ctx context.Context, _, addr string) (net.Conn, error) { return DialLoopback(ctx, addr) }
	client, err := s3.New(s.Addr, &s3.Options{
		Creds: credentials.NewStaticV4(accessKey, secretKey, ""), Region: region, Transport: transport, MaxRetries: 1,
	})
	if err != nil {
		return err
	}
	for {
		err := client.MakeBucket(ctx, bucket, s3.MakeBucketOptions{})
		if err == nil || !s.Running() || !retry.Sleep(ctx, nil, 50*time.Millisecond) {
			return err
		}
	}
}

// Settings returns those with which a broker uses the bucket.
func (s *Server) Settings() map[string]string {
	return map[string]string{
		"remote.log.storage.system.enable": "true", "remote.s3.endpoint": "http://" + s.Addr, "remote.s3.bucket": bucket,
		"remote.s3.region": region, "remote.s3.access.key": accessKey, "remote.s3.secret.key": secretKey,
	}
}

// Open returns a broker's client for the bucket, with some settings changed.
func (s *Server) Open(changes map[string]string) (*objectstore.S3, error) {
	settings, _, err := config.Load(config.FromMap(changes), config.FromMap(s.Settings()))
	if err != nil {
		return nil, err
	}
	return objectstore.NewS3(&settings.Remote, DialLoopback)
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

package objectstore

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/keystore"
)

const (
	// attempts is how often the library tries a request other than a Put. It is low, since every caller has a backoff of its own.
	attempts = 3

	idleConnections = 32
	idleTimeout     = 15 * time.Second // Amazon closes a connection that has been idle for about 20 seconds.
	bufferBytes     = 64 << 10
)

// S3 is a Store that speaks Amazon's protocol.
type S3 struct {
	client    minio.Core
	transport *http.Transport
	bucket    string
}

// NewS3 sends no request. Every connection is made by dial, and the trust store is read by read.
func NewS3(settings *config.Remote, dial func(ctx context.Context, addr string) (net.Conn, error), read keystore.ReadFile) (*S3, error) {
	if err := settings.CheckBucket(); err != nil {
		return nil, err
	}
	endpoint, err := config.ParseEndpoint(settings.Endpoint)
	if err != nil {
		return nil, fmt.Errorf("remote.s3.endpoint %w", err)
	}
	if err := s3utils.CheckValidBucketName(settings.Bucket); err != nil {
		return nil, fmt.Errorf("remote.s3.bucket %q: %w", settings.Bucket, err)
	}
	keys := credentials.NewStaticV4(settings.AccessKey, settings.SecretKey, "")
	if settings.Credentials == "instance" {
		keys = credentials.NewIAM("")
	}
	secured, err := keystore.ClientConfig(config.ClientTLS(map[string]string{"ssl.truststore.location": settings.Truststore}), read)
	if err != nil {
		return nil, fmt.Errorf("remote.s3.truststore.location: %w", err)
	}
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) { return dial(ctx, addr) },
		Proxy:       http.ProxyFromEnvironment, DisableCompression: true, TLSClientConfig: secured, TLSHandshakeTimeout: StallTimeout,
		MaxIdleConnsPerHost: idleConnections, IdleConnTimeout: idleTimeout, WriteBufferSize: bufferBytes,
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds: keys, Secure: endpoint.Scheme == "https", Transport: transport, MaxRetries: attempts,
		// With a region the library does not ask for the bucket's, which would need one more right.
		Region: cmp.Or(settings.Region, s3utils.GetRegionFromURL(*endpoint), "us-east-1"),
	})
	if err != nil {
		return nil, fmt.Errorf("remote.s3.endpoint: %w", err)
	}
	client.SetS3EnableDualstack(false) // It would send to another host than the one in the settings.
	return &S3{client: minio.Core{Client: client}, transport: transport, bucket: settings.Bucket}, nil
}

// Close ends the idle connections.
func (s *S3) Close() { s.transport.CloseIdleConnections() }

// Put implements Store. TLS protects the bytes on their way, and without it the library signs each chunk of them.
func (s *S3) Put(ctx context.Context, key string, body io.Reader, size int64) error {
	_, err := s.client.PutObject(ctx, s.bucket, key, body, size, "", "", minio.PutObjectOptions{})
	return err
}

// Get implements Store.
func (s *S3) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	var options minio.GetObjectOptions
	if length != Whole {
		if err := options.SetRange(offset, offset+length-1); err != nil {
			return nil, err
		}
	}
	body, _, header, err := s.client.GetObject(ctx, s.bucket, key, options)
	// A missing bucket is a 404 too, but says nothing about the object.
	if code := minio.ToErrorResponse(err).Code; code == minio.NoSuchKey || code == minio.InvalidRange {
		return nil, fmt.Errorf("%w: %w", ErrNotFound, err)
	}
	if err != nil {
		return nil, err
	}
	// HTTP lets a server, or a proxy before it, ignore a range and send all.
	if offset > 0 && header.Get("Content-Range") == "" {
		_ = body.Close()
		return nil, fmt.Errorf("the store has ignored the range of a request for %s", key)
	}
	return body, nil
}

// List implements Store. The library asks for one page after another.
func (s *S3) List(ctx context.Context, dir string, each func(name string)) error {
	for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: dir, FetchOwner: new(false)}) {
		if object.Err != nil {
			return object.Err
		}
		each(strings.TrimPrefix(object.Key, dir))
	}
	return ctx.Err() // The library ends a cancelled listing as if it were whole.
}

// Delete implements Store.
func (s *S3) Delete(ctx context.Context, key string) error {
	err := s.client.RemoveObject(ctx, s.bucket, key, minio.RemoveObjectOptions{})
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil // Amazon answers 204 for a missing key, and some other stores 404.
	}
	return err
}

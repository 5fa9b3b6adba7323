package broker

import (
	"context"
	"net"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/config"
)

// withTLS returns a way to listen and dial that puts TLS on that of env, as far as cluster.tls.mode asks for it. A dial never
// falls back on plain text, so whoever can break a handshake gains nothing by that.
func withTLS(env Env, t *auth.TLS, mode string) Env {
	return Env{
		Listen: func(addr string) (net.Listener, error) {
			l, err := env.Listen(addr)
			switch {
			case err != nil:
				return nil, err
			case mode == config.TLSRequired:
				return t.Listener(l), nil
			}
			return t.OptionalListener(l), nil
		},
		Dial: func(ctx context.Context, addr string) (net.Conn, error) {
			conn, err := env.Dial(ctx, addr)
			if err != nil || mode == config.TLSAccepted {
				return conn, err
			}
			return t.Client(conn, addr), nil
		},
	}
}

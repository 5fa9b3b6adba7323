package fairshare

import (
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

// Refusals counts what one limit has refused, and logs it once a minute, since many replies carry only an error code.
// The zero value is ready for use.
type Refusals struct {
	count    atomic.Int64
	loggedAt atomic.Pointer[time.Time]
}

// Note records that c was refused with err, which names the limit.
func (r *Refusals) Note(log zerolog.Logger, c Client, err error) {
	r.count.Add(1)
	last, now := r.loggedAt.Load(), time.Now()
	due := last == nil || now.Sub(*last) >= time.Minute
	if due && r.loggedAt.CompareAndSwap(last, &now) {
		log.Warn().Err(err).Str("principal", c.Principal).Str("host", c.Host).Str("client_id", c.ID).Msg("refusing a client at a limit")
	}
}

// Count returns the refusals so far.
func (r *Refusals) Count() int64 { return r.count.Load() }

// Usage is the state of one limit, for the metrics.
type Usage struct {
	Setting              string // The name of the setting that sets the limit.
	Used, Limit, Refused int64
}

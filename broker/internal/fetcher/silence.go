package fetcher

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

// leaderSilence is how long a leader may send nothing, on top of the wait that a fetch asks for.
const leaderSilence = 10 * time.Second

// silenceLimitedConn fails a read or a write that moves nothing for the limit. A limit on the whole request would not do: a large
// reply on a slow link may take any time, and would be asked for again for ever (TestAFollowerWaitsForASlowReplyAndReportsSilence).
type silenceLimitedConn struct {
	net.Conn
	limit time.Duration
}

func (c silenceLimitedConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.limit)); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("the leader has sent nothing for %v: %w", c.limit, err)
	}
	return n, err
}

// Write sends in pieces, so that each has the whole limit. The first request of a session can be megabytes long.
func (c silenceLimitedConn) Write(p []byte) (written int, err error) {
	const piece = 64 << 10
	for written < len(p) {
		if err := c.SetWriteDeadline(time.Now().Add(c.limit)); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(p[written:min(written+piece, len(p))])
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

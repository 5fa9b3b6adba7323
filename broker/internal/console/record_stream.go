package console

import (
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
)

// sendTimeout is how long a browser has to take each part of a stream. It replaces the HTTP server's limit on a whole response.
const sendTimeout = time.Minute

type streamFunc = func(*pageRequest, http.ResponseWriter) error

// atMost lets only so many requests use a stream at once, and no user have them all.
func atMost(count int, what string, stream streamFunc) streamFunc {
	slots := fairshare.NewSlots(count)
	return func(r *pageRequest, w http.ResponseWriter) error {
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		slot, err := slots.Take(fairshare.Client{Principal: r.user.Name, Host: host}.User())
		if errors.Is(err, fairshare.ErrOverShare) {
			return statusError{http.StatusServiceUnavailable, "You have your share of this broker's " + what + ". End one of them first."}
		}
		if err != nil {
			return statusError{http.StatusServiceUnavailable, "This broker's console is busy with " + formatCount(count) + " " + what + "."}
		}
		defer slot.Release()
		return stream(r, w)
	}
}

// sendNow writes a part of a stream, and leaves none of it in a buffer.
func sendNow(w http.ResponseWriter, data []byte) error {
	controller := http.NewResponseController(w)
	_ = controller.SetWriteDeadline(time.Now().Add(sendTimeout)) // A writer that has no deadline needs none moved.
	if _, err := w.Write(data); err != nil {
		return err
	}
	return controller.Flush()
}

package console

import (
	"net/http"
	"time"
)

// sendTimeout is how long a browser has to take each part of a stream. It replaces the HTTP server's limit on a whole response.
const sendTimeout = time.Minute

type streamFunc = func(*pageRequest, http.ResponseWriter) error

// atMost lets only so many requests use a stream at once.
func atMost(count int, what string, stream streamFunc) streamFunc {
	slots := make(chan struct{}, count)
	return func(r *pageRequest, w http.ResponseWriter) error {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
			return stream(r, w)
		default:
			return statusError{http.StatusServiceUnavailable, "This broker's console is busy with " + formatCount(count) + " " + what + "."}
		}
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

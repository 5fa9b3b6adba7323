package console

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestSlowLargeFormsKeepOutOnlyOtherLargeForms(t *testing.T) {
	handler := Handler(Options{Images: image.NewFeed(), User: func(*http.Request) User { return User{} }})
	post := func(body io.Reader) int {
		req, page := httptest.NewRequest("POST", "/create-topic", body), httptest.NewRecorder()
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		handler.ServeHTTP(page, req)
		return page.Code
	}
	const wrong = "partitions=0&name="
	large := wrong + strings.Repeat("x", smallFormBytes)

	var posting sync.WaitGroup
	var senders []*io.PipeWriter
	for range maxLargeForms {
		body, sender := io.Pipe()
		posting.Go(func() { post(body) })
		_, _ = io.WriteString(sender, wrong) // It returns once the console reads.
		senders = append(senders, sender)
	}
	if small, large := post(strings.NewReader(wrong)), post(strings.NewReader(large)); small != 400 || large != 503 {
		t.Errorf("a small form got %d, and a large one %d", small, large)
	}
	for _, sender := range senders {
		sender.Close()
	}
	posting.Wait()
	if got := post(strings.NewReader(large)); got != 400 {
		t.Errorf("afterwards a large form got %d", got)
	}
}

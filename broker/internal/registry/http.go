package registry

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// maxBodyBytes has room for the largest schema with its quotes escaped, and for its metadata. In base64 it still fits in
	// a request to the leader.
	maxBodyBytes = 5 << 19
	// Bodies above largeUploadBytes are read maxLargeUploads at a time. The limit on connections bounds the others.
	largeUploadBytes = 64 << 10
	maxLargeUploads  = 8
)

// Serve answers a request of a user who has logged in, or who need not.
func (s *Service) Serve(w http.ResponseWriter, r *http.Request, user auth.Principal) {
	reply := s.receive(w, r, user)
	s.replies.add(reply.Status)
	writeReply(w, r, reply)
}

func (s *Service) receive(w http.ResponseWriter, r *http.Request, user auth.Principal) private.RegistryReply {
	tooLarge := subjects.Errorf(subjects.TooLarge, "a request may have up to %d bytes", maxBodyBytes)
	if r.ContentLength > maxBodyBytes {
		return refusal(tooLarge)
	}
	if r.ContentLength != 0 && !isJSON(r.Header.Get("Content-Type")) {
		return refusal(subjects.Errorf(http.StatusUnsupportedMediaType, "send JSON, with the Content-Type %s", subjects.ContentType))
	}
	if r.ContentLength < 0 || r.ContentLength > largeUploadBytes {
		if err := acquire(r.Context(), s.uploads); err != nil {
			return refusal(giveUp(err))
		}
		defer func() { <-s.uploads }()
	}

	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return refusal(tooLarge)
	}
	if err != nil {
		return refusal(subjects.Errorf(http.StatusBadRequest, "read the request: %v", err))
	}
	args := private.RegistryArgs{Method: r.Method, Target: []byte(r.URL.RequestURI()), Body: body, Principal: user.Name, Host: user.Host}
	return s.dispatch(r.Context(), args)
}

// isJSON refuses the types that a web page can send to another site without asking it first.
func isJSON(contentType string) bool {
	media, _, _ := mime.ParseMediaType(contentType)
	return contentType == "" || media == "application/json" || media == "application/octet-stream" || strings.HasSuffix(media, "+json")
}

// Refuse answers a request with a status and the body that clients expect of an error.
func (s *Service) Refuse(w http.ResponseWriter, r *http.Request, code subjects.Code, message string) {
	s.replies.add(code.Status())
	writeReply(w, r, refusal(&subjects.Error{Code: code, Message: message}))
}

func writeReply(w http.ResponseWriter, r *http.Request, reply private.RegistryReply) {
	media := subjects.ContentType
	if accept := r.Header.Get("Accept"); strings.Contains(accept, "application/json") && !strings.Contains(accept, media) {
		media = "application/json"
	}
	w.Header().Set("Content-Type", media)
	w.Header().Set("Content-Length", strconv.Itoa(len(reply.Body)))
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(reply.Status)
	_, _ = w.Write(reply.Body) // The client has gone.
}

// refusal is the reply for an error.
func refusal(err error) private.RegistryReply {
	code := subjects.StoreFailed
	if known, ok := errors.AsType[*subjects.Error](err); ok {
		code = known.Code
	}
	return private.RegistryReply{Status: code.Status(), Body: encodeJSON(subjects.Error{Code: code, Message: err.Error()})}
}

// client returns a client whose calls need no port, and are made as the caller in args.
func (s *Service) client(args private.RegistryArgs) *subjects.Client {
	return &subjects.Client{URL: "http://registry", HTTP: &http.Client{Transport: localTransport{s, args}}}
}

type localTransport struct {
	service *Service
	caller  private.RegistryArgs
}

func (t localTransport) RoundTrip(r *http.Request) (_ *http.Response, err error) {
	args := t.caller
	args.Method, args.Target = r.Method, []byte(r.URL.RequestURI())
	if r.Body != nil {
		defer r.Body.Close()
		args.Body, err = io.ReadAll(r.Body)
		if err != nil {
			return nil, err
		}
	}
	reply := t.service.dispatch(r.Context(), args)
	return &http.Response{StatusCode: reply.Status, Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(reply.Body))}, nil
}

package console

import (
	"context"
	"errors"
	"html/template"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// requestTimeout bounds all that a page or an action does. It leaves time to answer within the HTTP server's own limit.
	requestTimeout = 30 * time.Second
	// retryTimeout is how long a client repeats a request that has failed for a passing reason.
	retryTimeout = 5 * time.Second
	// maxFormBytes leaves room for a record of 1 MiB, each byte of which a browser may send as three.
	maxFormBytes = 4 << 20
)

// pageRequest is one request, with its view of the cluster and its user's rights. It is for one goroutine.
type pageRequest struct {
	*http.Request
	options *Options
	route   route
	// title is for the browser's tab. A page about one thing puts its name there.
	title string
	view  *inspect.View
	user  User
	may   Rights
	// templates is for a stream that sends parts of a page.
	templates *template.Template

	cancel context.CancelFunc
	// clients has those that the request has made, of which shared is the one without further options.
	clients []*kgo.Client
	shared  *kgo.Client
}

func (c *console) newRequest(route route, httpRequest *http.Request) *pageRequest {
	user := c.options.User(httpRequest)
	r := &pageRequest{Request: httpRequest, options: &c.options, route: route, title: route.title, user: user, may: user.May}
	r.templates = c.templates
	r.view = inspect.Open(c.options.Images.Current(), c.options.Dial)
	if route.stream == nil {
		ctx, cancel := context.WithTimeout(httpRequest.Context(), requestTimeout)
		r.Request, r.cancel = httpRequest.WithContext(ctx), cancel
	}
	return r
}

func (r *pageRequest) close() {
	if r.cancel != nil {
		r.cancel()
	}
	r.view.Close()
	for _, client := range r.clients {
		client.Close()
	}
}

// readInput parses the parameters, and the body of a POST, unless another site has made the request.
func (r *pageRequest) readInput(w http.ResponseWriter) error {
	if err := checkOrigin(r.Request); err != nil {
		return err
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	err := r.ParseForm()
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return statusError{http.StatusRequestEntityTooLarge, "The form is larger than the 4 MiB that the console takes."}
	}
	if err != nil {
		return statusError{http.StatusBadRequest, "The request cannot be read: " + err.Error()}
	}
	return nil
}

// client returns a client that reaches every broker with the user's rights, and can send the private APIs.
func (r *pageRequest) client() *kgo.Client {
	if r.shared == nil {
		r.shared = r.newClient()
	}
	return r.shared
}

func (r *pageRequest) admin() *kadm.Client { return kadm.NewClient(r.client()) }

// newClient is client for a producer or a consumer, whose options are the caller's to get right. It is closed with the request.
func (r *pageRequest) newClient(more ...kgo.Opt) *kgo.Client {
	dial := func(ctx context.Context, _, addr string) (net.Conn, error) {
		id, err := peer.BrokerAt(addr)
		if err != nil {
			return nil, err
		}
		return r.user.Dial(ctx, id)
	}
	client, err := kgo.NewClient(slices.Concat(private.ClientOptions(), []kgo.Opt{
		kgo.SeedBrokers(peer.BrokerHost(r.options.NodeID)), kgo.Dialer(dial), kgo.ClientID("klamm-console"), kgo.DisableClientMetrics(),
		// kgo's defaults suit a service. A person waits for a page, so it looks for a new leader and retries sooner.
		kgo.MetadataMinAge(10 * time.Millisecond), kgo.RetryTimeout(retryTimeout),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(time.Duration(tries)*50*time.Millisecond, time.Second) }),
	}, more)...)
	if err != nil {
		panic("console: wrong options for a client: " + err.Error())
	}
	r.clients = append(r.clients, client)
	return client
}

// loginChanged reports whether the user has signed out, been deleted or got another password since the request began. Brokers close a
// deleted user's connections, but not those of the console, which have not logged in.
func (r *pageRequest) loginChanged() bool {
	if r.user.HasSession() && r.user.HasSignedOut() {
		return true
	}
	now := r.options.Images.Current()
	return slices.ContainsFunc([]image.Mechanism{image.ScramSHA256, image.ScramSHA512}, func(mechanism image.Mechanism) bool {
		return now.Credential(r.user.Name, mechanism) != r.view.Credential(r.user.Name, mechanism)
	})
}

func (r *pageRequest) mayDescribeTopic(name string) bool {
	return r.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, name)
}

func (r *pageRequest) mayOnCluster(op kmsg.ACLOperation) bool {
	return r.may(op, kmsg.ACLResourceTypeCluster, auth.ClusterName)
}

// text returns a parameter without the spaces around it.
func (r *pageRequest) text(name string) string { return strings.TrimSpace(r.FormValue(name)) }

// numberParam reads a parameter that may be absent.
func (r *pageRequest) numberParam(name string, ifAbsent int64) (int64, error) {
	text := r.text(name)
	if text == "" {
		return ifAbsent, nil
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil || number < 0 {
		return 0, badField(name, "%s must be a whole number, 0 or more", name)
	}
	return number, nil
}

// linkTo returns the address of a route, with parameters that are given as names and values in turn.
func linkTo(path string, params ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(params, 2) {
		query.Set(pair[0], pair[1])
	}
	return path + "?" + query.Encode()
}

package peer

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
)

// The handshake, with the dialer on the left:
//
//	magic, challenge  ->
//	                  <-  magic, challenge
//	proof             ->
//	                  <-  proof, or zeros if the dialer's was wrong
//	hello             ->
//	                  <-  identity
//
// The dialer proves itself first, so that a stranger who can only connect gets
// nothing against which to try guesses of the secret. The last two messages
// carry a length, and later versions may append fields to them.
const (
	magic            = "KLAMMPR1"
	challengeSize    = 32
	maxMessageSize   = 1024
	handshakeTimeout = 10 * time.Second
)

// Greet runs the dialer's side of the handshake on conn and returns the
// listener's identity. It closes conn if the handshake fails or ctx ends first.
func Greet(ctx context.Context, conn net.Conn, secret string, self Identity, to Target, channel Channel) (Identity, error) {
	return withinTimeout(ctx, conn, func() (Identity, error) {
		return greet(conn, secret, hello{from: self, to: to, channel: channel})
	})
}

// withinTimeout runs one side of the handshake within ctx and the handshake's timeout.
func withinTimeout[T any](ctx context.Context, conn net.Conn, side func() (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	result, err := side()
	if !stop() {
		err = fmt.Errorf("handshake: %w", ctx.Err())
	}
	if err != nil {
		conn.Close()
	}
	return result, err
}

// greet runs the dialer's side of the handshake.
func greet(conn io.ReadWriter, secret string, h hello) (Identity, error) {
	ours, err := sendChallenge(conn)
	if err != nil {
		return Identity{}, err
	}
	theirs, err := readChallenge(conn)
	if err != nil {
		return Identity{}, err
	}

	if _, err := conn.Write(proof(secret, "dialer", ours, theirs)); err != nil {
		return Identity{}, err
	}
	given, err := readProof(conn)
	if err != nil {
		return Identity{}, err
	}
	if !hmac.Equal(given, proof(secret, "listener", ours, theirs)) {
		return Identity{}, errSecrets()
	}

	if err := writeMessage(conn, h.append(nil)); err != nil {
		return Identity{}, err
	}
	listener, err := readMessage(conn, readIdentity)
	if err != nil {
		return Identity{}, err
	}
	return listener, h.check(listener)
}

// answer runs the listener's side of the handshake. It proves whichever of the secrets the dialer has proved, so a dialer
// need not know that there are several.
func answer(conn io.ReadWriter, secrets []string, self func(dialer int32) Identity) (hello, error) {
	theirs, err := readChallenge(conn)
	if err != nil {
		return hello{}, err
	}
	ours, err := sendChallenge(conn)
	if err != nil {
		return hello{}, err
	}

	given, err := readProof(conn)
	if err != nil {
		return hello{}, err
	}
	proven := slices.IndexFunc(secrets, func(secret string) bool { return hmac.Equal(given, proof(secret, "dialer", theirs, ours)) })
	if proven < 0 {
		_, _ = conn.Write(make([]byte, sha256.Size)) // The dialer is refused whether or not it hears of it.
		return hello{}, errSecrets()
	}
	if _, err := conn.Write(proof(secrets[proven], "listener", theirs, ours)); err != nil {
		return hello{}, err
	}

	h, err := readMessage(conn, readHello)
	if err != nil {
		return hello{}, err
	}
	listener := self(h.from.NodeID)
	if err := writeMessage(conn, listener.append(nil)); err != nil {
		return hello{}, err
	}
	return h, h.check(listener)
}

func errSecrets() error {
	return fmt.Errorf("%w: the two nodes do not have the same one", ErrSecret)
}

func sendChallenge(w io.Writer) ([]byte, error) {
	challenge := make([]byte, challengeSize)
	rand.Read(challenge)
	_, err := w.Write(append([]byte(magic), challenge...))
	return challenge, err
}

func readChallenge(r io.Reader) ([]byte, error) {
	buf := make([]byte, challengeSize)
	if _, err := io.ReadFull(r, buf[:len(magic)]); err != nil {
		return nil, err
	}
	if string(buf[:len(magic)]) != magic {
		return nil, fmt.Errorf("%w: the connection began with %q", ErrProtocol, buf[:len(magic)])
	}
	_, err := io.ReadFull(r, buf)
	return buf, err
}

// proof is an HMAC of both challenges. It also covers the role, so that one side's proof cannot be played back to it.
func proof(secret, role string, dialerChallenge, listenerChallenge []byte) []byte {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(slices.Concat([]byte(magic), []byte(role), dialerChallenge, listenerChallenge))
	return mac.Sum(nil)
}

// readProof returns bytes that must be compared with hmac.Equal, so that the timing gives nothing away.
func readProof(r io.Reader) ([]byte, error) {
	given := make([]byte, sha256.Size)
	_, err := io.ReadFull(r, given)
	return given, err
}

func writeMessage(w io.Writer, body []byte) error {
	if len(body) > maxMessageSize {
		return fmt.Errorf("%w: this node's identity takes %d bytes, over the limit of %d", ErrProtocol, len(body), maxMessageSize)
	}
	_, err := w.Write(append(kbin.AppendUint16(nil, uint16(len(body))), body...))
	return err
}

func readMessage[T any](r io.Reader, decode func(*kbin.Reader) T) (message T, err error) {
	var prefix [2]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return message, err
	}
	size := binary.BigEndian.Uint16(prefix[:])
	if size > maxMessageSize {
		return message, fmt.Errorf("%w: a message of %d bytes, over the limit of %d", ErrProtocol, size, maxMessageSize)
	}
	body := &kbin.Reader{Src: make([]byte, size)}
	if _, err := io.ReadFull(r, body.Src); err != nil {
		return message, err
	}
	message = decode(body)
	if !body.Ok() {
		return message, fmt.Errorf("%w: a message is cut short", ErrProtocol)
	}
	return message, nil
}

func (id Identity) append(b []byte) []byte {
	b = kbin.AppendString(b, id.ClusterID)
	b = kbin.AppendInt32(b, id.NodeID)
	b = kbin.AppendUuid(b, id.DirectoryID)
	b = kbin.AppendUuid(b, id.Incarnation)
	b = kbin.AppendString(b, id.Addr)
	b = kbin.AppendUuid(b, id.Seen.DirectoryID)
	b = kbin.AppendUuid(b, id.Seen.Incarnation)
	for _, n := range []uint64{id.Seen.Term, id.Seen.Index, id.Term, id.LastIndex, id.CommittedIndex, id.CommittedTerm} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	return b
}

func readIdentity(r *kbin.Reader) Identity {
	id := Identity{ClusterID: r.String(), NodeID: r.Int32(), DirectoryID: r.Uuid(), Incarnation: r.Uuid(), Addr: r.String()}
	if len(r.Src) == 0 {
		// The first release sends no more. With the highest values, it is never taken for an old copy.
		id.Term, id.LastIndex = math.MaxUint64, math.MaxUint64
		return id
	}
	id.Seen = Progress{DirectoryID: r.Uuid(), Incarnation: r.Uuid(), Term: uint64(r.Int64()), Index: uint64(r.Int64())}
	id.Term, id.LastIndex = uint64(r.Int64()), uint64(r.Int64())
	id.CommittedIndex, id.CommittedTerm = uint64(r.Int64()), uint64(r.Int64())
	return id
}

func (h hello) append(b []byte) []byte {
	b = kbin.AppendInt8(b, int8(h.channel))
	b = kbin.AppendInt32(b, h.to.NodeID)
	b = kbin.AppendUuid(b, h.to.DirectoryID)
	return h.from.append(b)
}

func readHello(r *kbin.Reader) hello {
	return hello{channel: Channel(r.Int8()), to: Target{NodeID: r.Int32(), DirectoryID: r.Uuid()}, from: readIdentity(r)}
}

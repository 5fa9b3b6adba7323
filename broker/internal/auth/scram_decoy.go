package auth

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/big"
	"math/rand/v2"
	"slices"

	"github.com/klamm-mq/klamm/protocol/scram"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// SCRAM tells anyone the salt and the iterations of any name. So an unknown user gets a decoy, which looks like one of the
// cluster's real credentials and, like those, is the same on every broker and after a restart.

const (
	// javaAlphabet stands for the salts of Kafka's tools, which are a number of javaSaltBits in base 36.
	javaAlphabet = "0123456789abcdefghijklmnopqrstuvwxyz"
	javaSaltBits = 130
)

// saltAlphabets are those that tools draw salts from, narrowest first. The first is that of the initial user.
var saltAlphabets = []string{
	"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567",
	"0123456789abcdef",
	javaAlphabet,
	"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789",
}

// credentialShape is what a client can learn of a credential, apart from the salt's random choices.
type credentialShape struct {
	mechanism  image.Mechanism
	iterations int32
	saltLength int
	// alphabet is empty if the salt may hold any byte.
	alphabet string
}

func shapeOf(credential *image.CredentialRecord) credentialShape {
	shape := credentialShape{mechanism: credential.Mechanism, iterations: credential.Iterations, saltLength: len(credential.Salt)}
	for _, alphabet := range saltAlphabets {
		if len(bytes.Trim(credential.Salt, alphabet)) == 0 {
			shape.alphabet = alphabet
			break
		}
	}
	if shape.alphabet == javaAlphabet {
		// The length of such a salt varies with its number, so it is no part of the shape.
		shape.saltLength = 0
	}
	return shape
}

// shapesOf returns each shape of img's credentials once, in no order.
func shapesOf(img *image.Image) []credentialShape {
	shapes := map[credentialShape]bool{}
	for c := range img.Credentials() {
		shapes[shapeOf(c)] = true
	}
	return slices.Collect(maps.Keys(shapes))
}

// decoyKey is the directory ID of the first broker: 128 random bits that every broker knows. Only DescribeQuorum shows them,
// to those who may list the users anyway. A key made from cluster.secret or a password would let anyone test guesses of it offline.
func (u *scramUsers) decoyKey() []byte {
	brokers := u.Brokers()
	if len(brokers) == 0 {
		return nil // No client is served before a broker has registered.
	}
	return brokers[0].DirectoryID[:]
}

// decoy returns a credential for the name that no password fits.
func (u *scramUsers) decoy(user string, mechanism image.Mechanism) *image.CredentialRecord {
	seedOf := func(shape credentialShape) []byte {
		mac := hmac.New(sha256.New, u.decoyKey())
		fmt.Fprint(mac, shape, user)
		return mac.Sum(nil)
	}

	// The shape with the highest seed wins (rendezvous hashing), so that most decoys stay as they are when a shape comes or goes.
	// The mechanism has no say in that, since one tool makes both of a real user's credentials, and so they have like shapes.
	shape := credentialShape{mechanism: mechanism, iterations: scram.MinIterations, alphabet: javaAlphabet}
	var highest []byte
	for _, candidate := range u.shapes() {
		seed := seedOf(credentialShape{iterations: candidate.iterations, saltLength: candidate.saltLength, alphabet: candidate.alphabet})
		if candidate.mechanism == mechanism && bytes.Compare(seed, highest) > 0 {
			shape = candidate
			highest = seed
		}
	}
	return &image.CredentialRecord{Mechanism: mechanism, Iterations: shape.iterations, Salt: shape.salt([32]byte(seedOf(shape)))}
}

// salt returns a salt of this shape, which is always the same for one seed.
func (s credentialShape) salt(seed [32]byte) []byte {
	if s.alphabet == javaAlphabet {
		number := new(big.Int).SetBytes(seed[:])
		return number.Rsh(number, 8*uint(len(seed))-javaSaltBits).Append(nil, len(javaAlphabet))
	}

	random := rand.NewChaCha8(seed)
	salt := make([]byte, s.saltLength)
	for i := range salt {
		if s.alphabet == "" {
			salt[i] = byte(random.Uint64())
		} else {
			salt[i] = s.alphabet[random.Uint64()%uint64(len(s.alphabet))]
		}
	}
	return salt
}

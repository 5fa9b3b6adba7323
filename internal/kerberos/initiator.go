package kerberos

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm-mq/klamm/internal/textfile"
)

// Initiator is a client's side, as a sasl.Mechanism. It reads its files and asks the KDC for each connection, so that it follows a
// new kinit or keytab and leaves nothing running. The library dials the KDC itself, with timeouts of its own.
type Initiator struct {
	// Service is the first component of the brokers' principals. The second is each one's host name.
	Service string
	// ConfigPath names a krb5.conf.
	ConfigPath string
	// KeyTab and Principal say who logs in. If KeyTab is empty, the tickets in the file TicketCache do.
	KeyTab, Principal, TicketCache string
	ReadFile                       func(path string) ([]byte, error)
}

// Name implements sasl.Mechanism.
func (Initiator) Name() string { return "GSSAPI" }

// Authenticate implements sasl.Mechanism.
func (i Initiator) Authenticate(_ context.Context, addr string) (sasl.Session, []byte, error) {
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, nil, err
	}
	kdc, err := i.newClient()
	if err != nil {
		return nil, nil, fmt.Errorf("GSSAPI: %w", err)
	}
	defer kdc.Destroy()

	service := i.Service + "/" + strings.ToLower(host)
	ticket, key, err := kdc.GetServiceTicket(service)
	if err != nil {
		return nil, nil, fmt.Errorf("GSSAPI: get a ticket for %s: %w", service, err)
	}
	return Initiate(Principal{kdc.Credentials.CName().NameString, kdc.Credentials.Domain()}, ticket, key)
}

func (i Initiator) newClient() (*client.Client, error) {
	settings, err := i.readConfig()
	if err != nil {
		return nil, err
	}
	// Active Directory does not answer the library's offer of FAST.
	withoutFAST := client.DisablePAFXFAST(true)
	if i.KeyTab == "" {
		cache, err := i.readTicketCache()
		if err != nil {
			return nil, fmt.Errorf("the ticket cache %s: %w; run kinit with a cache of type FILE", i.TicketCache, err)
		}
		return client.NewFromCCache(cache, settings, withoutFAST)
	}

	content, err := i.ReadFile(FilePath(i.KeyTab))
	if err != nil {
		return nil, err
	}
	keys, own, err := parseKeytab(content, ParsePrincipal(i.Principal))
	if err != nil {
		return nil, fmt.Errorf("the keytab %s: %w", i.KeyTab, err)
	}
	return client.NewWithKeytab(own.Name(), own.Realm, keys, settings, withoutFAST), nil
}

func (i Initiator) readConfig() (*config.Config, error) {
	content, err := i.ReadFile(i.ConfigPath)
	if err == nil {
		content, err = textfile.Decode(content)
	}
	if err != nil {
		return nil, err
	}
	settings, err := config.NewFromString(string(content))
	// The library reads past what it does not support, such as the lines for Kerberos 4 that many old files have.
	if _, skipped := errors.AsType[config.UnsupportedDirective](err); err != nil && !skipped {
		return nil, fmt.Errorf("%s: %w", i.ConfigPath, err)
	}
	return settings, nil
}

func (i Initiator) readTicketCache() (cache *credentials.CCache, err error) {
	content, err := i.ReadFile(FilePath(i.TicketCache))
	if err != nil {
		return nil, err
	}
	// The library does not check the lengths in the file.
	defer func() {
		if recover() != nil {
			err = errors.New("it is damaged")
		}
	}()
	cache = new(credentials.CCache)
	return cache, cache.Unmarshal(content)
}

// Initiate begins a login with a ticket and its session key, and returns the first message. It asks for no AP-REP: the broker proves
// who it is by signing its answer with a subkey that is new for each login.
func Initiate(own Principal, ticket messages.Ticket, key types.EncryptionKey) (sasl.Session, []byte, error) {
	if !isAES(key) {
		return nil, nil, fmt.Errorf("GSSAPI: the ticket's session key is of type %d, and not AES", key.KeyType)
	}
	proof, err := types.NewAuthenticator(own.Realm, types.PrincipalName{NameType: nametype.KRB_NT_PRINCIPAL, NameString: own.Components})
	if err != nil {
		return nil, nil, err
	}
	if err := proof.GenerateSeqNumberAndSubKey(key.KeyType, len(key.KeyValue)); err != nil {
		return nil, nil, err
	}
	// The checksum begins with the length of the channel bindings, which are 16 zeros.
	checksum := [gssChecksumSize]byte{0: 16, gssFlagsOffset: gssapi.ContextFlagInteg}
	proof.Cksum = types.Checksum{CksumType: gssChecksumType, Checksum: checksum[:]}

	req, err := messages.NewAPReq(ticket, key, proof)
	if err != nil {
		return nil, nil, err
	}
	encoded, err := req.Marshal()
	if err != nil {
		return nil, nil, err
	}
	first, err := frame(apReqPrefix, encoded)
	return initiatorSession{proof.SubKey, proof.SeqNumber}, first, err
}

type initiatorSession struct {
	key      types.EncryptionKey
	sequence int64
}

// Challenge implements sasl.Session. It answers the broker's only message.
func (s initiatorSession) Challenge(offer []byte) (done bool, reply []byte, err error) {
	if err := checkNoLayer(offer, s.key, true); err != nil {
		return false, nil, err
	}
	reply, err = wrapNoLayer(s.key, s.sequence, false)
	return true, reply, err
}

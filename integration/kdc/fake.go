package kdc

import (
	"crypto/rand"
	"time"

	"github.com/jcmturner/gofork/encoding/asn1"
	"github.com/jcmturner/gokrb5/v8/asn1tools"
	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/iana"
	"github.com/jcmturner/gokrb5/v8/iana/asnAppTag"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

// Fake has one key of Service, and makes tickets with it.
type Fake struct{ key types.EncryptionKey }

// NewFake makes a key of that encryption type.
func NewFake(encryptionType int32) Fake { return Fake{NewKey(encryptionType)} }

// NewKey makes a random key.
func NewKey(encryptionType int32) types.EncryptionKey {
	size := must(crypto.GetEtype(encryptionType)).GetKeyByteSize()
	if encryptionType == etypeID.AES256_CTS_HMAC_SHA384_192 {
		size = 32 // The library gives the size of a derived key.
	}
	return types.EncryptionKey{KeyType: encryptionType, KeyValue: []byte(rand.Text() + rand.Text())[:size]}
}

// Keytab returns a keytab file with the key.
func (f Fake) Keytab() []byte {
	// The library adds only keys that come from a password. RC4 derives one the quickest, and it is then replaced.
	table := keytab.New()
	if err := table.AddEntry(Service, Realm, "unused", time.Now(), 1, etypeID.RC4_HMAC); err != nil {
		panic(err)
	}
	table.Entries[0].Key = f.key
	return must(table.Marshal())
}

// Ticket returns a client's ticket for Service and its session key. It is good for an hour, unless the changes say otherwise.
func (f Fake) Ticket(client string, changes ...func(*messages.EncTicketPart)) (messages.Ticket, types.EncryptionKey) {
	now := time.Now().UTC()
	content := messages.EncTicketPart{
		Flags: types.NewKrbFlags(), Key: NewKey(f.key.KeyType), AuthTime: now, StartTime: now, EndTime: now.Add(time.Hour),
		CRealm: Realm, CName: types.NewPrincipalName(nametype.KRB_NT_PRINCIPAL, client),
	}
	for _, change := range changes {
		change(&content)
	}
	encoded := asn1tools.AddASNAppTag(must(asn1.Marshal(content)), asnAppTag.EncTicketPart)
	return messages.Ticket{
		TktVNO: iana.PVNO, Realm: Realm, SName: types.NewPrincipalName(nametype.KRB_NT_SRV_HST, Service),
		EncPart: must(crypto.GetEncryptedData(encoded, f.key, keyusage.KDC_REP_TICKET, 1)),
	}, content.Key
}

package kerberos

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/types"
)

// FilePath returns the path in the name of a keytab or a ticket cache, which Java and MIT also take after a prefix.
func FilePath(name string) string {
	return strings.TrimPrefix(strings.TrimPrefix(name, "FILE:"), "file:")
}

// isAES reports whether the key is of one of the types of RFC 3962 and RFC 8009, and has the size of its type.
func isAES(key types.EncryptionKey) bool {
	switch key.KeyType {
	case etypeID.AES128_CTS_HMAC_SHA1_96, etypeID.AES128_CTS_HMAC_SHA256_128:
		return len(key.KeyValue) == 16
	case etypeID.AES256_CTS_HMAC_SHA1_96, etypeID.AES256_CTS_HMAC_SHA384_192:
		return len(key.KeyValue) == 32
	}
	return false
}

// parseKeytab returns a keytab with only the AES keys of one principal. If that has no realm, it gets the one in the file.
func parseKeytab(content []byte, want Principal) (*keytab.Keytab, Principal, error) {
	table := keytab.New()
	// The library's error may quote the file, keys and all.
	if err := table.Unmarshal(content); err != nil {
		return nil, want, errors.New("it is not a keytab, or is damaged")
	}

	all, others := table.Entries, []string{}
	table.Entries = nil
	for _, entry := range all {
		owner := Principal{entry.Principal.Components, entry.Principal.Realm}
		if want.Realm == "" && slices.Equal(owner.Components, want.Components) {
			want.Realm = owner.Realm
		}
		switch {
		case !isAES(entry.Key):
		case owner.equal(want):
			table.Entries = append(table.Entries, entry)
		default:
			others = append(others, owner.String())
		}
	}
	if table.Entries == nil {
		slices.Sort(others)
		return nil, want, fmt.Errorf("it has no AES key for %s, only for [%.300s]", want, strings.Join(slices.Compact(others), " "))
	}
	return table, want, nil
}

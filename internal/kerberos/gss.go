package kerberos

import (
	"bytes"
	"encoding/asn1"
	"errors"
	"slices"

	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/types"
)

// These begin the tokens that set up a context: the OID of Kerberos 5 in DER, and two bytes for the kind (RFC 4121, section 4.1).
const (
	kerberosOID = "\x06\x09\x2a\x86\x48\x86\xf7\x12\x01\x02\x02"
	apReqPrefix = kerberosOID + "\x01\x00"
	apRepPrefix = kerberosOID + "\x02\x00"
)

// An authenticator's checksum field carries the flags of GSS, in little-endian order (RFC 4121, section 4.1.1).
const (
	gssChecksumType = 0x8003
	gssChecksumSize = 24
	gssFlagsOffset  = 20
)

const (
	// These are flags of a wrap token (RFC 4121, section 4.2.2).
	sentByAcceptor = 1
	sealed         = 2

	// noSecurityLayer is a bit in the first of the four bytes with which each side says what protects the session. The other three
	// are the size of a buffer, which is 0 without a layer (RFC 4752, section 3.1).
	noSecurityLayer = 1
	layerOfferSize  = 4
)

// frame puts a Kerberos message into a token of GSS (RFC 2743, section 3.1).
func frame(prefix string, message []byte) ([]byte, error) {
	return asn1.Marshal(asn1.RawValue{Class: asn1.ClassApplication, IsCompound: true, Bytes: append([]byte(prefix), message...)})
}

// unframe undoes frame.
func unframe(prefix string, token []byte) (message []byte, ok bool) {
	var outer asn1.RawValue
	if _, err := asn1.Unmarshal(token, &outer); err != nil || outer.Class != asn1.ClassApplication || outer.Tag != 0 {
		return nil, false
	}
	return bytes.CutPrefix(outer.Bytes, []byte(prefix))
}

// keyUsageOf returns the number that sets the keys of the two directions apart.
func keyUsageOf(fromAcceptor bool) uint32 {
	if fromAcceptor {
		return keyusage.GSSAPI_ACCEPTOR_SEAL
	}
	return keyusage.GSSAPI_INITIATOR_SEAL
}

// wrapNoLayer returns the signed message with which the acceptor offers, or the initiator chooses, to have no security layer.
func wrapNoLayer(key types.EncryptionKey, sequence int64, fromAcceptor bool) ([]byte, error) {
	cipher, err := crypto.GetEtype(key.KeyType)
	if err != nil {
		return nil, err
	}
	// Old clients write a sequence number above 2^31 as a negative one.
	token := gssapi.WrapToken{
		EC: uint16(cipher.GetHMACBitLength() / 8), SndSeqNum: uint64(uint32(sequence)), Payload: []byte{noSecurityLayer, 0, 0, 0},
	}
	if fromAcceptor {
		token.Flags = sentByAcceptor
	}
	if err := token.SetCheckSum(key, keyUsageOf(fromAcceptor)); err != nil {
		return nil, err
	}
	return token.Marshal()
}

// checkNoLayer verifies the other side's counterpart of wrapNoLayer. A client may add the name of a user to act as. As in Kafka, that
// is ignored, since some clients put the broker's name there.
func checkNoLayer(message []byte, key types.EncryptionKey, fromAcceptor bool) error {
	var token gssapi.WrapToken
	if err := token.Unmarshal(message, fromAcceptor); err != nil || token.Flags&sealed != 0 {
		return errors.New("the last message of GSSAPI is malformed")
	}

	// Windows rotates what follows the header to the right, which the library does not undo.
	if body := message[gssapi.HdrLen:]; len(body) > 0 {
		count := int(token.RRC) % len(body)
		body = slices.Concat(body[count:], body[:count])
		token.Payload, token.CheckSum = body[:len(token.Payload)], body[len(token.Payload):]
	}
	// The library's error holds the checksum that would have been right.
	if valid, _ := token.Verify(key, keyUsageOf(fromAcceptor)); !valid {
		return errors.New("the last message of GSSAPI has a wrong checksum")
	}
	if len(token.Payload) < layerOfferSize || token.Payload[0]&noSecurityLayer == 0 {
		return errors.New("the other side insists on a security layer of GSSAPI; use TLS for that")
	}
	return nil
}

package keystore

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"slices"
)

// The PKCS12 library does not say which certificates of a key store Java has marked as trusted, so this file reads those
// marks. The structures are those of RFC 7292 and RFC 8018.

const (
	oidData           = "1.2.840.113549.1.7.1"
	oidCertificateBag = "1.2.840.113549.1.12.10.1.3"
	oidJavaTrusted    = "2.16.840.1.113894.746875.1.1"
	oidPBES2          = "1.2.840.113549.1.5.13"
	oidHMACWithSHA256 = "1.2.840.113549.2.9"
	oidAES256CBC      = "2.16.840.1.101.3.4.1.42"

	aes256KeySize = 32
	// maxKeyIterations bounds the work that a store can ask for. Java has the same limit.
	maxKeyIterations = 5_000_000
)

var errStoreCipher = errors.New("its certificates are not encrypted with PBEWithHmacSHA256AndAES_256")

// typedValue is a ContentInfo or a CertBag.
type typedValue struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue `asn1:"tag:0,explicit"`
}

type safeBag struct {
	Type       asn1.ObjectIdentifier
	Value      asn1.RawValue  `asn1:"tag:0,explicit"`
	Attributes []bagAttribute `asn1:"set,optional"`
}

type bagAttribute struct {
	Type   asn1.ObjectIdentifier
	Values asn1.RawValue
}

// trustedEntries returns the certificates that keytool lists as a trustedCertEntry. The caller has checked the store's MAC.
func trustedEntries(store []byte, password string) ([]*x509.Certificate, error) {
	bags, err := readBags(store, password)
	if err != nil {
		return nil, err
	}

	var trusted []*x509.Certificate
	for _, bag := range bags {
		marked := slices.ContainsFunc(bag.Attributes, func(a bagAttribute) bool { return a.Type.String() == oidJavaTrusted })
		if !marked || bag.Type.String() != oidCertificateBag {
			continue
		}
		certificate, err := bag.certificate()
		if err != nil {
			return nil, err
		}
		trusted = append(trusted, certificate)
	}
	return trusted, nil
}

// certificate returns the content of a certificate bag.
func (b *safeBag) certificate() (*x509.Certificate, error) {
	var entry typedValue
	if err := decodeASN1(b.Value.Bytes, &entry); err != nil {
		return nil, err
	}
	var der []byte
	if err := decodeASN1(entry.Value.Bytes, &der); err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// readBags returns the entries of a store, which lie in bags inside a list of safes that may each be encrypted.
func readBags(store []byte, password string) ([]safeBag, error) {
	var pfx struct {
		Version  int
		AuthSafe typedValue
	}
	if err := decodeASN1(store, &pfx); err != nil {
		return nil, err
	}
	authSafe, err := readContent(pfx.AuthSafe, password)
	if err != nil {
		return nil, err
	}
	var safes []typedValue
	if err := decodeASN1(authSafe, &safes); err != nil {
		return nil, err
	}

	var all []safeBag
	for _, safe := range safes {
		content, err := readContent(safe, password)
		if err != nil {
			return nil, err
		}
		var bags []safeBag
		if err := decodeASN1(content, &bags); err != nil {
			return nil, err
		}
		all = append(all, bags...)
	}
	return all, nil
}

// readContent returns what a ContentInfo holds, decrypted if need be.
func readContent(info typedValue, password string) ([]byte, error) {
	if info.Type.String() == oidData {
		var content []byte
		err := decodeASN1(info.Value.Bytes, &content)
		return content, err
	}

	var encrypted struct {
		Version int
		Content struct {
			Type       asn1.ObjectIdentifier
			Algorithm  pkix.AlgorithmIdentifier
			Ciphertext []byte `asn1:"tag:0"`
		}
	}
	if err := decodeASN1(info.Value.Bytes, &encrypted); err != nil {
		return nil, err
	}
	return decryptPBES2(encrypted.Content.Algorithm, encrypted.Content.Ciphertext, password)
}

// decryptPBES2 takes the one scheme that keytool and OpenSSL 3 write. It leaves the padding, since DER carries its own length.
func decryptPBES2(algorithm pkix.AlgorithmIdentifier, ciphertext []byte, password string) ([]byte, error) {
	var scheme struct {
		Derivation struct {
			Type   asn1.ObjectIdentifier
			PBKDF2 struct {
				Salt       []byte
				Iterations int
				KeyLength  int `asn1:"optional"`
				Hash       pkix.AlgorithmIdentifier
			}
		}
		Cipher struct {
			Type asn1.ObjectIdentifier
			IV   []byte
		}
	}
	if algorithm.Algorithm.String() != oidPBES2 || decodeASN1(algorithm.Parameters.FullBytes, &scheme) != nil {
		return nil, errStoreCipher
	}

	derivation := scheme.Derivation.PBKDF2
	switch {
	case derivation.Hash.Algorithm.String() != oidHMACWithSHA256, scheme.Cipher.Type.String() != oidAES256CBC:
		return nil, errStoreCipher
	case len(scheme.Cipher.IV) != aes.BlockSize, len(ciphertext)%aes.BlockSize != 0, derivation.Iterations > maxKeyIterations:
		return nil, errors.New("its encryption parameters are invalid")
	}

	key, err := pbkdf2.Key(sha256.New, password, derivation.Salt, derivation.Iterations, aes256KeySize)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	plaintext := make([]byte, len(ciphertext))
	cipher.NewCBCDecrypter(block, scheme.Cipher.IV).CryptBlocks(plaintext, ciphertext)
	return plaintext, nil
}

// decodeASN1 ignores what follows the value, and the fields that follow those of a struct.
func decodeASN1(der []byte, into any) error {
	_, err := asn1.Unmarshal(der, into)
	return err
}

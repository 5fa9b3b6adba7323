package auth

import (
	"bytes"
	"fmt"
	"regexp"
	"testing"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestDecoysTakeEveryShapeOfTheRealCredentials(t *testing.T) {
	credential := func(iterations int32, salt []byte) *image.CredentialRecord {
		return &image.CredentialRecord{Mechanism: image.ScramSHA256, Iterations: iterations, Salt: salt}
	}
	credentials := map[string]*image.CredentialRecord{
		`^8192 (1[0-9a-z]{25}|[0-9a-z]{20,25})$`: credential(8192, []byte("1x9k2m4p7q0r3s5t8u6v1w2y4z")),
		`^4096 [A-Z2-7]{26}$`:                    credential(4096, []byte("ABCDEFGHIJKLMNOPQRSTUVW234")),
		`^5000 (?s:.){1,24}$`:                    credential(5000, make([]byte, 24)),
	}
	shapes := []credentialShape{{mechanism: image.ScramSHA512, iterations: 9999, saltLength: 64}}
	for _, c := range credentials {
		shapes = append(shapes, shapeOf(c))
	}
	users := scramUsers{image.NewFeed().Current(), func() []credentialShape { return shapes }}
	const names = 90
	matched := 0
	for pattern := range credentials {
		like, before := regexp.MustCompile(pattern), matched
		for i := range names {
			decoy := users.decoy(fmt.Sprint("user", i), image.ScramSHA256)
			if like.MatchString(fmt.Sprintf("%d %s", decoy.Iterations, decoy.Salt)) {
				matched++
			}
		}
		if matched == before {
			t.Errorf("no decoy is like %s", pattern)
		}
	}
	if matched != names {
		t.Errorf("%d of %d decoys are like a real credential", matched, names)
	}
}

func TestDecoysOfOneNameHaveLikeShapesAndDifferentSalts(t *testing.T) {
	var shapes []credentialShape
	for _, mechanism := range []image.Mechanism{image.ScramSHA256, image.ScramSHA512} {
		shapes = append(shapes,
			credentialShape{mechanism: mechanism, iterations: 4096, saltLength: 24},
			credentialShape{mechanism: mechanism, iterations: 4096, saltLength: 26, alphabet: saltAlphabets[0]})
	}
	users := scramUsers{image.NewFeed().Current(), func() []credentialShape { return shapes }}
	for i := range 50 {
		name := fmt.Sprint("user", i)
		first, second := users.decoy(name, image.ScramSHA256).Salt, users.decoy(name, image.ScramSHA512).Salt
		if len(first) != len(second) || bytes.Equal(first, second) {
			t.Fatalf("%s has the salts %q and %q", name, first, second)
		}
	}
}

package frame

import (
	"errors"
	"slices"
	"testing"
)

func TestDecodeReturnsThePayloadAndTheRest(t *testing.T) {
	payload, rest, err := Decode(append(Encode([]byte("payload")), "rest"...))
	if string(payload) != "payload" || string(rest) != "rest" || err != nil {
		t.Fatalf("got %q, %q and %v", payload, rest, err)
	}
}

func TestEveryFlippedBitAndEveryCutIsMalformed(t *testing.T) {
	whole := Encode([]byte("payload"))
	for bit := range 8 * len(whole) {
		flipped := slices.Clone(whole)
		flipped[bit/8] ^= 1 << (bit % 8)
		for _, data := range [][]byte{flipped, whole[:bit/8]} {
			if _, _, err := Decode(data); !errors.Is(err, ErrMalformed) || Contains(data) {
				t.Fatalf("%x passed for a frame: %v", data, err)
			}
		}
		if !Contains(append(flipped, whole...)) {
			t.Fatalf("the frame after %x was not found", flipped)
		}
	}
}

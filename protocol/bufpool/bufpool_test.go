package bufpool

import (
	"bytes"
	"testing"
)

func TestSizes(t *testing.T) {
	for n, want := range map[int]int{0: 512, 512: 512, 513: 1024, 1 << 20: 1 << 20, MaxPooled: MaxPooled, MaxPooled + 1: MaxPooled + 1} {
		b := Get(n)
		if len(b.B) != n || cap(b.B) != want || Capacity(n) != want {
			t.Errorf("Get(%d) has length %d and capacity %d, want %d", n, len(b.B), cap(b.B), want)
		}
		b.Release()
	}
}

func TestOddCapacityNeverComesBackTooSmall(t *testing.T) {
	for range 20 {
		(&Buffer{B: make([]byte, 3000)}).Release()
		if b := Get(4096); cap(b.B) != 4096 {
			t.Fatalf("capacity %d", cap(b.B))
		}
	}
}

func TestGrowKeepsContents(t *testing.T) {
	b := Get(0)
	var want []byte
	for i := range 50 {
		chunk := bytes.Repeat([]byte{byte(i)}, 300)
		b.Grow(len(chunk))
		if cap(b.B)-len(b.B) < len(chunk) {
			t.Fatalf("room for %d bytes", cap(b.B)-len(b.B))
		}
		b.B, want = append(b.B, chunk...), append(want, chunk...)
	}
	if !bytes.Equal(b.B, want) {
		t.Error("the contents changed")
	}
}

package fairshare

import (
	"hash/fnv"
	"strings"
	"unicode"
)

// longestWord is the length above which a word is taken for a random one, even without a digit.
const longestWord = 20

// Family returns the same number for names that differ only in counters, times or random parts, such as
// console-consumer-1 and console-consumer-23. It leaves out the words that have a digit or look random.
func Family(name string) uint64 {
	var kept []string
	for word := range strings.FieldsFuncSeq(name, isSeparator) {
		// A word such as orders17 keeps its letters. One such as a3f9 keeps nothing.
		stem := strings.TrimRightFunc(word, unicode.IsDigit)
		hexadecimal := strings.Trim(stem, "abcdefABCDEF") == ""
		if !hexadecimal && len(word) <= longestWord && !strings.ContainsFunc(stem, unicode.IsDigit) {
			kept = append(kept, stem)
		}
	}
	return hashOf(kept...)
}

func isSeparator(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }

// hashOf ends each part with a zero byte, so that "ab", "c" differs from "a", "bc".
func hashOf(parts ...string) uint64 {
	h := fnv.New64a()
	for _, part := range parts {
		_, _ = h.Write(append([]byte(part), 0)) // A hash never fails.
	}
	return h.Sum64()
}

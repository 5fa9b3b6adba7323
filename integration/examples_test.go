package integration

import (
	"os"
	"strings"
	"testing"
)

// pageWithExample returns a page of the docs, which must show the Go example that is marked in a source file.
func pageWithExample(t *testing.T, pagePath, sourcePath string) string {
	t.Helper()
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}

	page := read(pagePath)
	_, example, _ := strings.Cut(read(sourcePath), "starts here.\n\n")
	example, _, _ = strings.Cut(example, "\n// The example ends")
	if !strings.Contains(page, "```go\n"+example+"```\n") {
		t.Fatalf("%s lacks the example of %s", pagePath, sourcePath)
	}
	return page
}

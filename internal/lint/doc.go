// Package lint holds the repository's own rules as tests: which package may import which, and how source is written.
// It has no code for others to import.
package lint

// Package lint holds the repository's own rules as tests: which package may import which, how source is written, and that
// the manual's links hold. It has no code for others to import.
package lint

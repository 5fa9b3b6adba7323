#!/bin/sh
# Prints the licences and notices of the modules that are linked into klamm for GOOS and GOARCH. Run it at the top of the source.
set -eu
export LC_ALL=C

packages=$(CGO_ENABLED=0 go list -deps \
	-f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{$.ImportPath}} {{.Dir}}{{end}}{{end}}' ./cmd/klamm)

# A package may have a licence of its own, so this looks in each directory from the package's up to its module's.
files=$(printf '%s\n' "$packages" | while read -r module version package root; do
	dir=$root${package#"$module"} found=false
	while [ ${#dir} -ge ${#root} ]; do
		for file in "$dir"/LICEN[CS]E* "$dir"/COPYING* "$dir"/NOTICE* "$dir"/PATENTS; do
			[ -f "$file" ] || continue
			printf '%s %s %s %s\n' "$module" "$version" "${file#"$root"/}" "$file"
			found=true
		done
		dir=${dir%/*}
	done
	$found || { echo "$module $version has no licence file for $package" >&2; exit 1; }
done)

# Some distributions of Go leave its LICENSE out of GOROOT.
cat <<'TEXT'
The klamm binary contains these Go modules, unchanged. To get the source of one, run: go mod download -json MODULE@VERSION
It also contains Go's runtime and standard library, whose licence and patent grant are those shown for golang.org/x/sys.
TEXT
printf '%s\n' "$files" | sort -u | while read -r module version name file; do
	printf '\n======== %s@%s: %s\n\n' "$module" "$version" "$name"
	cat "$file"
done

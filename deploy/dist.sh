#!/bin/sh
# Builds what is released into ./dist, for each platform named, such as linux-amd64. Run it through make dist, which sets RELEASE.
set -eu
umask 022

# nfpm is built here, so that it stays out of the go.mod that embedders inherit.
nfpm_version=v2.45.2

source=$(cd "$(dirname "$0")/.." && pwd)
dist=$PWD/dist
nfpm=$source/bin/nfpm-$nfpm_version/nfpm
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# A source tree that is no clone has no commit to take the time from.
committed=$(TZ=UTC git -C "$source" log -1 --format=%cd --date=format-local:%Y%m%d%H%M%S 2>/dev/null || date -u +%Y%m%d%H%M%S)
version=$("$source/deploy/package/version.sh" "$RELEASE" "$committed")

# build leaves a platform's binary in $work/PLATFORM/klamm.
build() {
	[ -f "$work/$1/klamm" ] || CGO_ENABLED=0 GOOS=${1%-*} GOARCH=${1#*-} go build -C "$source" -trimpath -pgo cmd/klamm/klamm.pgo \
		-ldflags "-s -X github.com/klamm-mq/klamm/internal/release.name=$RELEASE" -o "$work/$1/klamm" ./cmd/klamm
}

# copy_manual fills $work/manual. A link to a file that only the source has becomes its text, followed by that file's path.
copy_manual() (
	mkdir -p "$work/manual/deploy"
	cd "$source"
	cp -R LICENSE CHANGELOG.md docs "$work/manual"
	cp -R deploy/grafana "$work/manual/deploy"
	cd "$work/manual"
	chmod -R a+rX .
	for page in CHANGELOG.md docs/*.md; do
		dir=$(dirname "$page")
		grep -o ']([^)#:][^)#:]*' "$page" | cut -c 3- | sort -u | while read -r target; do
			if [ -e "$source/$dir/$target" ] && [ ! -e "$dir/$target" ]; then
				# The page is read whole, since a link's text may span lines.
				path=${target#../}
				sed -E -e 'H;1h;$!d;x' \
					-e "s|\[([^][]*)\]\($target(#[^)]*)?\)|\1 (\`$path\` in the source)|g" \
					-e "s|\`?$path\`? \(\`$path\` in the source\)|\`$path\` in the source|g" "$page" >"$work/page"
				mv "$work/page" "$page"
			fi
		done
	done
)

# add_notices leaves the manual in $work/PLATFORM/manual, with the licences of what that platform's binary contains.
add_notices() (
	cp -R "$work/manual" "$work/$1"
	cd "$source"
	GOOS=${1%-*} GOARCH=${1#*-} deploy/package/notices.sh >"$work/$1/manual/THIRD-PARTY-NOTICES"
)

archive() {
	name=klamm-$RELEASE-$1
	cp -R "$work/$1/manual" "$work/$name"
	cp "$work/$1/klamm" "$work/$name"
	install -m 644 "$source/deploy/package/archive-readme.md" "$work/$name/README.md"
	tar -C "$work" -czf "$dist/$name.tar.gz" "$name"
}

# package runs nfpm in the directory whose layout nfpm.yaml's paths refer to.
package() (
	[ -x "$nfpm" ] || GOBIN=$(dirname "$nfpm") go install "github.com/goreleaser/nfpm/v2/cmd/nfpm@$nfpm_version"
	host=$(go env GOHOSTOS)-$(go env GOHOSTARCH)
	build "$host"

	cd "$work/$1"
	cp -R "$source/deploy/package" .
	for shell in bash zsh fish; do
		"$work/$host/klamm" completion "$shell" >"completion.$shell"
	done
	for format in deb rpm; do
		ARCH=${1#*-} VERSION=$version "$nfpm" package --config package/nfpm.yaml --target "$dist/klamm-$RELEASE-$1.$format"
	done
)

rm -rf "$dist"
mkdir "$dist"
copy_manual
for platform; do
	build "$platform"
	add_notices "$platform"
	archive "$platform"
	case $platform in linux-*) package "$platform" ;; esac
done
cd "$dist"
$(command -v sha256sum || echo shasum -a 256) klamm-* >SHA256SUMS

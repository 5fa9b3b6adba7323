#!/bin/sh
# Builds what is released into dist/, for each platform named, such as linux-amd64. Run it through make dist.
set -eu

rm -rf dist
for platform; do
	name=klamm-$RELEASE-$platform
	CGO_ENABLED=0 GOOS=${platform%-*} GOARCH=${platform#*-} \
		go build -trimpath -ldflags "-X github.com/klamm-mq/klamm/internal/release.name=$RELEASE" -o "dist/$name/klamm" ./cmd/klamm
	cp -R LICENSE README.md CHANGELOG.md docs "dist/$name"
	tar -C dist -czf "dist/$name.tar.gz" "$name"
	rm -r "dist/$name"
done
cd dist && $(command -v sha256sum || echo shasum -a 256) ./*.tar.gz >SHA256SUMS

#!/bin/sh
# Usage: dist.sh GORELEASER VERSION FOLDER [OS/ARCH...]
# Builds the release archives and their checksums into FOLDER. It publishes nothing.
set -eu

goreleaser=$1 version=$2 folder=$3
shift 3

# GoReleaser wants a folder to itself, and takes that and the platforms only from its configuration.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
platforms=""
if [ $# -gt 0 ]; then
	platforms="s|targets: .*|targets: [$(echo "$*" | tr '/ ' '_,')]|"
fi
sed -e "s|^dist: .*|dist: '$work/dist'|" -e "$platforms" .goreleaser.yaml >"$work/config.yaml"

VERSION=$version "$goreleaser" release --snapshot --config "$work/config.yaml"
mkdir -p "$folder"
mv "$work"/dist/*.tar.gz "$work"/dist/*checksums.txt "$folder"

#!/bin/sh
# Usage: tool.sh FOLDER/NAME@VERSION
# Puts that version of conda-forge's program at that path. It suits programs that are one file.
set -eu

path=$1
package=$(basename "$path")
name=${package%@*}

installer=$(command -v micromamba || command -v mamba || command -v conda) || {
	echo "Install micromamba, mamba or conda, so that $name can be fetched from conda-forge." >&2
	exit 1
}

echo "Installing $package from conda-forge (once)" >&2
mkdir -p "$(dirname "$path")"
download=$(mktemp -d "$path.XXXXXX")
trap 'rm -rf "$download"' EXIT
"$installer" create --yes --quiet --prefix "$download/prefix" --override-channels --channel conda-forge \
	"$name=${package#*@}"
# A rename, so that an interrupted install leaves nothing that looks finished.
cp "$download/prefix/bin/$name" "$download/$name"
mv "$download/$name" "$path"

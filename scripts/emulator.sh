#!/bin/sh
# Makes sure that Google's Spanner emulator is where internal/testenv/emulator looks for it.
set -eu

version=1.5.28
cache="${XDG_CACHE_HOME:-$HOME/.cache}/spanbeam/emulator"

fail() {
	echo "$*" >&2
	exit 1
}

if [ -n "${SPANBEAM_EMULATOR:-}" ]; then
	command -v "$SPANBEAM_EMULATOR" >/dev/null || fail "SPANBEAM_EMULATOR is not a program: $SPANBEAM_EMULATOR"
	exit 0
fi
if gcloud=$(command -v gcloud) && [ -x "$(dirname "$(readlink -f "$gcloud")")/cloud_spanner_emulator/emulator_main" ]; then
	exit 0
fi
if [ -x "$cache/emulator_main" ]; then
	exit 0
fi

[ "$(uname -sm)" = "Linux x86_64" ] || fail "Google publishes the Spanner emulator as a program for Linux x86_64 only.
Run the tests in a container of that kind, or build emulator_main from
https://github.com/GoogleCloudPlatform/cloud-spanner-emulator and set SPANBEAM_EMULATOR to its path."
command -v curl >/dev/null || fail "Install curl, or the package google-cloud-cli-spanner-emulator."

echo "Downloading the Spanner emulator $version to $cache" >&2
mkdir -p "$cache"
download=$(mktemp -d "$cache/download.XXXXXX")
trap 'rm -rf "$download"' EXIT
curl --fail --silent --show-error --location --output "$download/emulator.tar.gz" \
	"https://storage.googleapis.com/cloud-spanner-emulator/releases/$version/cloud-spanner-emulator_linux_amd64-$version.tar.gz" ||
	fail "The download failed. Install the package google-cloud-cli-spanner-emulator instead."
tar -xzf "$download/emulator.tar.gz" -C "$download"
chmod +x "$download/emulator_main"
mv "$download/emulator_main" "$cache/emulator_main"

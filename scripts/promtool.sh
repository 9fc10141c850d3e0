#!/bin/sh
# Usage: promtool.sh PATH
# Puts promtool at that path. conda-forge's Prometheus lacks it, so it comes out of Debian's or Ubuntu's package, which
# is not installed: that would need root, and start a server.
set -eu

path=$1
command -v apt-get >/dev/null || {
	echo "Put promtool, which comes with Prometheus, on PATH." >&2
	exit 1
}

echo "Unpacking promtool from the system's packages (once)" >&2
mkdir -p "$(dirname "$path")"
download=$(mktemp -d "$path.XXXXXX")
trap 'rm -rf "$download"' EXIT
cd "$download"
mkdir -p lists/partial
apt() { apt-get -qq -o Dir::State::Lists="$download/lists" -o Dir::Cache="$download" "$@"; }
apt update
# Newer releases have a package for it alone.
apt download promtool 2>/dev/null || apt download prometheus
dpkg-deb --extract ./*.deb unpacked
mv unpacked/usr/bin/promtool "$path"

#!/bin/sh
# Installs packages from conda-forge into .tools/NAME, unless they are there already.
# Usage: install-from-conda.sh NAME PACKAGE...
set -eu
cd "$(dirname "$0")/../.."

tools=.tools/$1
shift

[ "$(cat "$tools/.packages" 2>/dev/null)" = "$*" ] && exit 0
if ! command -v micromamba >/dev/null; then
  echo "These tests install their tools with micromamba, which is not on PATH." >&2
  echo "See https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
  exit 1
fi
rm -rf "$tools"
micromamba create --yes --quiet --prefix "$PWD/$tools" --override-channels --channel conda-forge "$@"
echo "$*" >"$tools/.packages"

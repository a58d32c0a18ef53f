#!/bin/sh
# Installs moto, cfn-lint, boto3 and the functions' Node version from conda-forge into .tools/deploy, once.
set -eu
cd "$(dirname "$0")/../.."

packages="python=3.12 moto=5.1.22 flask flask-cors jsonpath-ng cfn-lint=1.47.1 nodejs=24"
tools=.tools/deploy

[ "$(cat "$tools/.packages" 2>/dev/null)" = "$packages" ] && exit 0
if ! command -v micromamba >/dev/null; then
  echo "The deployment tests install their tools with micromamba, which is not on PATH." >&2
  echo "See https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
  exit 1
fi
rm -rf "$tools"
micromamba create --yes --quiet --prefix "$PWD/$tools" --override-channels --channel conda-forge $packages
echo "$packages" >"$tools/.packages"

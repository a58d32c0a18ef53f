#!/bin/sh
# Installs the versions of Node that the package is tested on from conda-forge into .tools, once.
set -eu
cd "$(dirname "$0")/../.."

for major in 20 24; do
  [ -x ".tools/node$major/bin/npm" ] && continue
  micromamba create --yes --quiet --prefix "$PWD/.tools/node$major" --override-channels --channel conda-forge "nodejs=$major"
done

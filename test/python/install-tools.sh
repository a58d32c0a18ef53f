#!/bin/sh
# Installs the oldest and the newest Python that the SDK supports from conda-forge, once. The oldest goes into
# .tools/python with all the tools, and the newest into .tools/python-newest.
set -eu
install="$(dirname "$0")/../support/install-from-conda.sh"

sh "$install" python python=3.10 boto3 pytest=9 numpy uvicorn opentelemetry-sdk pydantic=2 fastapi-core \
  pip python-build flit-core=4 ruff=0.16.9 mypy=1.20.0 boto3-stubs=1.42.95 botocore-stubs=1.42.41

# It has no pydantic, so it also shows that the SDK works without that.
sh "$install" python-newest python=3.15 boto3 pytest=9 numpy uvicorn opentelemetry-sdk

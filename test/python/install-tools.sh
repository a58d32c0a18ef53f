#!/bin/sh
# Installs the oldest Python that the SDK supports, and its tools, from conda-forge into .tools/python, once.
exec sh "$(dirname "$0")/../support/install-from-conda.sh" python \
  python=3.10 boto3 pip python-build flit-core=4 pytest=9 \
  ruff=0.16.9 mypy=1.20.0 boto3-stubs=1.42.95 botocore-stubs=1.42.41

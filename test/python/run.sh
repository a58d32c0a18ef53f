#!/bin/sh
# Every check of the repository's Python.
set -eu
cd "$(dirname "$0")/../.."

sh test/python/install-tools.sh
PATH="$PWD/.tools/python/bin:$PATH"

ruff check .
ruff format --check .
(cd sdk/python && mypy && pytest)
PYTHONPATH=sdk/python/src CONFORMANCE_WORKER="python test/conformance/workers/python.py" npm run test:conformance

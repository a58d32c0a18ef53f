#!/bin/sh
# Every check of the repository's Python.
set -eu
cd "$(dirname "$0")/../.."

sh test/python/install-tools.sh
PATH="$PWD/.tools/python/bin:$PATH"

ruff check .
ruff format --check .
(cd sdk/python && mypy)

# The tests that outlast leases do little but wait, so they and the newest Python run beside the others.
# The newest has neither pydantic, which FastAPI needs, nor the tools that build the package.
(
  pytest -q sdk/python -m short_lease
  .tools/python-newest/bin/pytest -q sdk/python -m "not short_lease" \
    --ignore sdk/python/tests/test_pydantic.py --ignore sdk/python/tests/test_chat_example.py \
    --ignore sdk/python/tests/test_package.py
) &
status=0
pytest -q sdk/python -m "not short_lease" || status=$?
wait $! || status=$?
[ "$status" = 0 ] || exit "$status"

MANUAL_LANGUAGE=python npx vitest run test/programs/manual.test.ts
PYTHONPATH=sdk/python/src CONFORMANCE_WORKER="python test/conformance/workers/python.py" npm run test:conformance

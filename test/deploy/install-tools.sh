#!/bin/sh
# Installs moto, cfn-lint, boto3 and the functions' Node version from conda-forge into .tools/deploy, once.
exec sh "$(dirname "$0")/../support/install-from-conda.sh" deploy \
  python=3.12 moto=5.1.22 flask flask-cors jsonpath-ng cfn-lint=1.47.1 nodejs=24

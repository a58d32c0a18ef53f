#!/bin/sh
# Installs moto, cfn-lint, boto3 and the functions' Node version from conda-forge into .tools/deploy, and MinIO into
# .tools/s3, once.
set -eu
install="$(dirname "$0")/../support/install-from-conda.sh"
sh "$install" deploy python=3.12 moto=5.1.22 flask flask-cors jsonpath-ng cfn-lint=1.47.1 nodejs=24
sh "$install" s3 minio-server=2025.01.20.14.49.07

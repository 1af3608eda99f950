#!/usr/bin/env bash
# Usage: scripts/certificates.sh DIR
# Makes the certificates for a cluster: DIR/ingest for this machine, DIR/helper for the others.
set -euo pipefail
umask 077
mkdir "${1:?name a new folder}"
cd "$1"

new() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 3650 "$@" 2>&1 |
    sed "/^[-.+*]*$/d"
}

new -subj "/CN=h2hdb-ingest cluster" -keyout ca.key -out ca.pem \
  -addext keyUsage=critical,keyCertSign
for side in ingest helper; do
  mkdir "$side"
  new -subj "/CN=$side" -CA ca.pem -CAkey ca.key -keyout "$side/key.pem" -out "$side/cert.pem" \
    -addext basicConstraints=critical,CA:FALSE
  cp ca.pem "$side/"
done
# Dask trusts whatever this key signs, so it is not kept.
rm ca.key ca.pem
echo "Made $1/ingest and $1/helper."

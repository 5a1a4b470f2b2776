#!/bin/sh
# A real PostgreSQL with closed_claims.sql, from Debian's package or the PATH. It is gone when this ends.
set -eu
if [ "$(id -u)" = 0 ]; then     # it refuses root
    exec unshare --map-user=1 --map-group=1 sh "$0"
fi
for programs in /usr/lib/postgresql/*/bin; do PATH=$programs:$PATH; done
data=$(mktemp -d)
trap 'rm -rf "$data"' EXIT
initdb -D "$data" -U agent --pwfile stand_ins/secrets/database -A scram-sha-256 -E UTF8 --no-locale --no-sync > /dev/null
postgres --single -j -c log_checkpoints=off -D "$data" postgres < stand_ins/closed_claims.sql > /dev/null
postgres -D "$data" -h 127.0.0.1 -p 9232 -k "" -c log_min_messages=fatal &
trap 'kill -INT $!; wait' TERM INT
wait

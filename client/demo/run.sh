#!/usr/bin/env bash
# Runs the demo against a server of its own. usage: run.sh FOLDER_OF_PROGRAMS
set -euo pipefail

bin=$1
folder=$(mktemp -d)
server=

clean_up() {
  if [[ -n $server ]] && kill "$server" 2>/dev/null; then
    wait "$server"
    echo "Server stopped."
  fi
  rm -rf "$folder"
}
trap clean_up EXIT

"$bin/lanewise-demo" write "$folder"
touch "$folder/log"
"$bin/lanewise-server" --models "$folder/models.json" --listen 127.0.0.1:0 2>>"$folder/log" &
server=$!
until address=$(grep -oP 'listening on \K\S+' "$folder/log"); do
  if ! kill -0 "$server" 2>/dev/null; then
    cat "$folder/log" >&2
    exit 1
  fi
  sleep 0.1
done
cat "$folder/log"
"$bin/lanewise-demo" run "$folder" "$address"

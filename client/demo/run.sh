#!/usr/bin/env bash
# Runs the demo against servers of its own. usage: run.sh FOLDER_OF_PROGRAMS PYTHON WAV_FILE
# PYTHON has the packages of requirements.txt, or is empty if they could not be installed.
set -euo pipefail

bin=$1 python=$2 wav=$3
client=$(dirname "${BASH_SOURCE[0]}")/..
voice=en_US-ljspeech-medium
sentence="This voice runs whole on your own processor, and gives the same bits on every other."
folder=$(mktemp -d)
server=

# Starts a server, and sets `address` to where it listens.
start_server() {
  : >"$folder/log"
  "$bin/lanewise-server" "$@" --listen 127.0.0.1:0 2>>"$folder/log" &
  server=$!
  until address=$(grep -oP 'listening on \K\S+' "$folder/log"); do
    if ! kill -0 "$server" 2>/dev/null; then
      cat "$folder/log" >&2
      exit 1
    fi
    sleep 0.1
  done
  cat "$folder/log"
}

stop_server() {
  if [[ -n $server ]] && kill "$server" 2>/dev/null; then wait "$server"; fi
  server=
}
trap 'stop_server; rm -rf "$folder"' EXIT

"$bin/lanewise-demo" write "$folder"
start_server --models "$folder/models.json"
"$bin/lanewise-demo" run "$folder" "$address"
stop_server

echo
if [[ -z $python ]]; then
  echo "No voice was run, because piper-tts could not be installed. That needs a network."
elif ! model=$("$python" "$client/demo/voices.py" "$voice"); then
  echo "No voice was run, because $voice (64 MB) could not be downloaded from Hugging Face."
else
  start_server "$model"
  PYTHONPATH=$client/python "$python" "$client/python/examples/piper_voice.py" \
    "$model.json" "$sentence" "$wav" --target "$address"
fi

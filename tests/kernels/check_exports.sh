#!/usr/bin/env bash
# An object compiled for one instruction set may export only its constant table: any function could
# be picked by the linker for code that runs on an older CPU. usage: check_exports.sh NM OBJECT...
set -euo pipefail

nm=$1
shift
(($# > 0))
for object in "$@"; do
  exports=$("$nm" --demangle --defined-only --extern-only "$object")
  if [[ ! $exports =~ ^[0-9a-f]+\ [DR]\ lanewise::[a-z0-9]+::k[A-Za-z]+Kernels$ ]] ||
    "$nm" "$object" | grep _GLOBAL__sub_I; then
    echo "$object exports more than its table, or runs code at start-up: $exports"
    exit 1
  fi
done
echo "$# objects export only their tables"

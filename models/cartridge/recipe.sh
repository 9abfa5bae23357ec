#!/bin/sh
# Rebuilds this bundle from the simulator, in about 20 minutes of one core: recipe.sh [WORK]
# It goes on from the bundle of release 0.3.0, which knows satin parts alone, and takes that from the project's history.
# That bundle's own recipe.sh makes it from nothing. Given the same folder WORK again, an interrupted run carries on.
# A part has four views, so a view may be falsely rejected only a quarter as often as a part.
set -eu
here=$(dirname "$0") work=${1:-$(mktemp -d)}
[ $# -gt 0 ] || trap 'rm -rf "$work"' EXIT
mkdir -p "$work/satin-0.3.0" "$work/data"
git -C "$here/../.." archive b919c29:models/cartridge | tar -x -C "$work/satin-0.3.0"
[ -d "$work/data/satin" ] || linesift sim dataset line --items 1000 --seed 3 --out "$work/data/satin"
[ -d "$work/data/polished" ] || linesift sim dataset line --any-polish --items 700 --seed 4 --out "$work/data/polished"
linesift train "$work/data" --from "$work/satin-0.3.0" --out "$work/cartridge" --steps 6000 --minutes 600 --patience 0 \
    --false-rejects 0.003 --threads 1
linesift refine --model "$work/cartridge" --from "$work/satin-0.3.0" --out "$here" --simulate 5000 --steps 12000 \
    --false-rejects 0.003 --seed 5 --threads 1

#!/bin/sh
# Rebuilds this bundle from the simulator, in about an hour of one core: recipe.sh [WORK]
# Given the same folder WORK again, an interrupted run carries on.
set -eu
here=$(dirname "$0") work=${1:-$(mktemp -d)}
[ $# -gt 0 ] || trap 'rm -rf "$work"' EXIT
[ -d "$work/data" ] || linesift sim dataset kiosk --items 1400 --seed 1 --out "$work/data"
linesift train "$work/data" --out "$here" --net medium --crop 128 --batch 32 --flips h --mirrors h --jitter 0.15 \
    --steps 21000 --minutes 600 --patience 0 --false-rejects 0.012 --threads 1
# Of 240 clean people who are in no data set, this holds about 4%.
linesift threshold "$here" "$work/data" --value 0.665 --picture "$work/scores.png"

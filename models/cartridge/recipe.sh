#!/bin/sh
# Rebuilds this bundle from the simulator, in about an hour of one core. The card describes the last two stages.
# Release 0.3.0 made the bundle so. Today's `refine` also learns polished parts, and gives a somewhat different one.
# Views are not turned upside down or zoomed: the lamps are above the part, and the scale is calibrated.
# A part has four views, so a view may be falsely rejected only a quarter as often as a part.
set -eu
here=$(dirname "$0") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
train() {
    linesift train "$@" --net tiny --scale 1 --crop 64 --flips h --jitter 0 --threads 1 --minutes 120 --patience 0
}
linesift sim dataset line --items 1600 --seed 1 --out "$work/data"
train "$work/data" --out "$work/first" --steps 9000 --false-rejects 0.002
linesift sim dataset line --items 1200 --seed 2 --out "$work/more"
train "$work/more" --from "$work/first" --out "$work/cartridge" --steps 5000 --false-rejects 0.003
linesift refine --model "$work/cartridge" --out "$here" --simulate 5000 --steps 12000 --false-rejects 0.0035 --seed 1

#!/bin/sh
# Rebuilds this bundle from the simulator, in about 45 minutes of one core.
# A person has two pictures, so a picture may be falsely rejected only half as often as a person.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
linesift sim dataset kiosk --items 450 --seed 1 --out "$work/data"
linesift train "$work/data" --out "$(dirname "$0")" --net small --crop 128 --jitter 0.1 \
    --threads 1 --steps 2742 --minutes 120 --patience 0 --false-rejects 0.005

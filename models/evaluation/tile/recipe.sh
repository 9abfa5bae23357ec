#!/bin/sh
# Rebuilds this bundle from the magnetic tile set, as a COCO folder with train/ and val/: recipe.sh DATA
# The card describes the last stage.
# It records the stages that made the bundle, and has not been run whole.
set -eu
data=$1 here=$(dirname "$0") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
train() {
    linesift train "$data" --level --subject "magnetic tile" --minutes 600 --patience 0 \
        --net small --mirrors none --flips h,v "$@"
}
train --out "$work/previous" --crop 224 --steps 2000
train --out "$here" --from "$work/previous" --crop 160 --flips h,v,t --mosaic 0.3 --steps 1622 \
    --terms "Magnetic tile surface defects, by Huang et al. Use with citation."

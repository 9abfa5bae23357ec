#!/bin/sh
# Rebuilds this bundle from NEU-DET, as a VOC folder with train/ and val/: recipe.sh DATA
# The card describes the last stage, which only adds the mirror images.
# It records the stages that made the bundle, and has not been run whole.
set -eu
data=$1 here=$(dirname "$0") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
train() {
    linesift train "$data" --size 192 --level --subject "hot-rolled steel" --minutes 600 --patience 0 \
        --net small --mirrors none --flips h,v "$@"
}
train --out "$work/previous" --steps 4500
train --out "$here" --from "$work/previous" --steps 1 --mirrors h,v \
    --terms "NEU-DET, by Song, Yan and He (Northeastern University). No licence is stated."

#!/bin/sh
# Rebuilds this bundle from SIXray, as a VOC folder with train/ and val/: recipe.sh DATA
# The card describes the last stage.
# It records the stages that made the bundle, and has not been run whole.
set -eu
data=$1 here=$(dirname "$0") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
train() {
    linesift train "$data" --sensor xray --subject baggage --minutes 600 --patience 0 \
        --net small --mirrors none --flips h,v --no-level "$@"
}
train --out "$work/first" --size 320 --crop 192 --overlay 0 --steps 1500
further() {
    train --size 320 --crop 192 --batch 12 --flips h,v,t --mirrors h,v "$@"
}
further --out "$work/previous" --from "$work/first" --overlay 0.1 --jitter 0.2 --steps 5000
further --out "$here" --from "$work/previous" --overlay 0.15 --jitter 0.25 --steps 10000 --seed 2 \
    --terms "SIXray, by Miao et al. (CVPR 2019). For academic use only."

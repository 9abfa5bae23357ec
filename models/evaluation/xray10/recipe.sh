#!/bin/sh
# Rebuilds this bundle from the ten-class X-ray set and SIXray, each with train/ and val/: recipe.sh DATA SIXRAY
# The card describes the last stage. The sets are never merged, as guns occur unlabelled in the first. They may share
# a source, so a bag that is held out of the first may have been seen in the second.
# It records the stages that made the bundle, and has not been run whole.
set -eu
data=$1 here=$(dirname "$0") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
train() {
    linesift train --size 320 --sensor xray --subject baggage --minutes 600 --patience 0 \
        --net small --mirrors none --flips h,v --no-level "$@"
}
train "$2" --out "$work/first" --crop 192 --overlay 0 --steps 1500
train "$2" --out "$work/previous" --from "$work/first" --crop 192 --batch 12 --flips h,v,t --overlay 0.1 \
    --jitter 0.2 --steps 5000
train "$data" --out "$here" --from "$work/previous" --crop 160 --batch 16 --flips h,v,t --overlay 0.1 --steps 5000 \
    --mirrors h,v --terms "From GitHub user cuipangpang's copy, whose origin and terms are not stated. \
The starting weights were trained on SIXray, by Miao et al. (CVPR 2019), which is for academic use only."

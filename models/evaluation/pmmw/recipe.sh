#!/bin/sh
# Rebuilds this bundle from the passive mmWave set, as a YOLO folder with train/ and val/: recipe.sh DATA
# The card describes the last stage.
# It records the stages that made the bundle, and has not been run whole.
set -eu
data=$1 here=$(dirname "$0") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
train() {
    linesift train "$data" --size 256 --crop 160 --flips h --harmless person --minutes 600 --patience 0 \
        --net small --mirrors none --no-level "$@"
}
train --out "$work/previous" --steps 1221
train --out "$here" --from "$work/previous" --jitter 0.3 --steps 1500 --sensor mmwave --subject "person, passive" \
    --terms "From GitHub user cuipangpang's copy, probably of Pang et al., Sensors 2020. No terms are stated."

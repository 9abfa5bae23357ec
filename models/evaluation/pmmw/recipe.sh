#!/bin/sh
# Rebuilds this bundle from the passive mmWave set, as a YOLO folder with train/ and val/: recipe.sh DATA
# `train` chooses everything but the length, which is fixed here so that it does not depend on the machine.
set -eu
linesift train "$1" --out "$(dirname "$0")" --threads 1 --minutes 600 --steps 3000 --harmless person --sensor mmwave \
    --subject "person, passive" \
    --terms "From GitHub user cuipangpang's copy, probably of Pang et al., Sensors 2020. No terms are stated."

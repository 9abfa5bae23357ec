#!/bin/sh
# Rebuilds this bundle from NEU-DET, as a VOC folder with train/ and val/: recipe.sh DATA
# `train` chooses everything but the length, which is fixed here so that it does not depend on the machine.
set -eu
linesift train "$1" --out "$(dirname "$0")" --threads 1 --minutes 600 --steps 6000 --subject "hot-rolled steel" \
    --terms "NEU-DET, by Song, Yan and He (Northeastern University). No licence is stated."

#!/bin/sh
# Rebuilds this bundle from the magnetic tile set, as a COCO folder with train/ and val/: recipe.sh DATA
# `train` chooses everything but the length, which is fixed here so that it does not depend on the machine.
set -eu
linesift train "$1" --out "$(dirname "$0")" --threads 1 --minutes 600 --steps 6000 --subject "magnetic tile" \
    --terms "Magnetic tile surface defects, by Huang et al. Use with citation."

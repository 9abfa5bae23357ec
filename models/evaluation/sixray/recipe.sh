#!/bin/sh
# Rebuilds this bundle from SIXray, as a VOC folder with train/ and val/: recipe.sh DATA
# `train` chooses everything but the length, which is fixed here so that it does not depend on the machine.
set -eu
linesift train "$1" --out "$(dirname "$0")" --threads 1 --minutes 600 --steps 12000 --sensor xray --subject baggage \
    --terms "SIXray, by Miao et al. (CVPR 2019). For academic use only."

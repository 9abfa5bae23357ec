#!/bin/sh
# Rebuilds this bundle from the ten-class X-ray set, as a YOLO folder with train/ and val/: recipe.sh DATA
# `train` chooses everything but the length, which is fixed here so that it does not depend on the machine.
# The second run goes on from the first.
set -eu
for steps in 15000 30000; do
    linesift train "$1" --out "$(dirname "$0")" --threads 1 --minutes 600 --steps $steps --sensor xray --subject baggage \
        --terms "From GitHub user cuipangpang's copy, whose origin and terms are not stated."
done

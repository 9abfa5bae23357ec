#!/bin/sh
# Rebuilds this bundle from the simulator, in about 45 minutes of one core. Run it in a clone: it starts from the
# weights of release 0.3.0. The card describes the second stage. That stage was annealed by the clock and resumed once,
# so a rerun gives a like bundle and not the same one.
set -eu
here=$(cd "$(dirname "$0")" && pwd) work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
train() {
    linesift train data "$@" --net small --crop 128 --batch 32 --flips h --mirrors h --jitter 0.12 \
        --minutes 120 --patience 0 --false-rejects 0.01 --threads 1
}
mkdir start
git -C "$here" archive b919c29 . | tar -x -C start
linesift sim dataset kiosk --items 445 --seed 1 --out data
# Under another subject, the first stage is scored by its boxes too, which teaches it the outlines of things.
train --from start --out first --steps 4500 --subject outlines
# The test people come from another seed, and choose nothing.
linesift sim dataset kiosk --items 240 --seed 2 --out more
mv more/val data/test
train --from first --out "$here" --steps 4224 --seed 1
# These hold about 4% of clean people, of a hundred others than those of the data sets and the benchmark.
linesift threshold "$here" data/test --value 0.71
sed -i 's/^  gun: .*/  gun: 0.6/; s/^  knife: .*/  knife: 0.56/; s/^  phone: .*/  phone: 0.55/' "$here/bundle.yaml"

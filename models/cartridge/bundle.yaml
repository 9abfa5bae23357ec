format: 1
arch: yolo
sha256: ffa73616a00e02e6fb539fcb3abec8064cf363c08c8c54d92ed4e3e4bc2bb1bd
origin:
  sensor: cage
  subject: cartridge
  mm_per_px: 0.06
  simulated: true
  terms: made by linesift's simulator
preprocess:
  channels: 1
  size: null
  scale: 1.0
  level: false
classes:
- dent
- stain
rejecting:
- dent
- stain
thresholds:
  dent: 0.5716
  stain: 0.5716
close_look:
  sha256: f51901d912e17366bf0610a16f85c69f5f3a01fd0ee0d8f7123c17c692031e6d
  lift: -1.3393

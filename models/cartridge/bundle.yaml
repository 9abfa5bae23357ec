format: 1
arch: yolo
sha256: cc4d035862f5fa6c5fda4f27d5be7aae26c3c4acee96ab0ea8c2d5ab5ae61e78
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
  dent: 0.5844
  stain: 0.5844
close_look:
  sha256: 229b803b08dc1002822e00ddf0e9b03aa2e43262cb3e5a8c0c39b78221c43d09
  lift: -1.4751

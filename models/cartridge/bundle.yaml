format: 1
arch: yolo
sha256: 8aae3614fd78f8cdcdd291c4c737b4f6ec8187999d553c44cf2a9e19cd606f33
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
  dent: 0.5561
  stain: 0.5561
close_look:
  sha256: 59ff3d40e8c0ef9542acb4d6449ff559726d6de87001a650bd0eceaf0cb4d917
  lift: -1.8061

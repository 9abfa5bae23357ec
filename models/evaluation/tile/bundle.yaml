format: 1
arch: yolo
sha256: 90a4ac1ed1c8b2950e79cb1ac7972b7493d068b705778fd33580821704fb0aad
origin:
  sensor: camera
  subject: magnetic tile
  mm_per_px: null
  simulated: false
  terms: Magnetic tile surface defects, by Huang et al. Use with citation.
preprocess:
  channels: 1
  size: null
  scale: 1.0
  level: true
classes:
- blowhole
- break
- crack
- fray
- uneven
rejecting:
- blowhole
- break
- crack
- fray
- uneven
thresholds:
  blowhole: 0.3479
  break: 0.3479
  crack: 0.3479
  fray: 0.3479
  uneven: 0.3479

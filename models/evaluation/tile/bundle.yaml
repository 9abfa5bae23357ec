format: 1
arch: yolo
sha256: 02cf30edd0d6f9060b6c54a0ca97a26035c161a3cf3427d83e7de9c933bb2caa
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
  blowhole: 0.3223
  break: 0.3223
  crack: 0.3223
  fray: 0.3223
  uneven: 0.3223

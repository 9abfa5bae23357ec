format: 1
arch: yolo
sha256: 1c927d78667ed539f90a576aa9f54678899ade8256e8e82662d91eb85ea0101b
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
  blowhole: 0.377
  break: 0.377
  crack: 0.377
  fray: 0.377
  uneven: 0.377

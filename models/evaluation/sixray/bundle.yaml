format: 1
arch: yolo
sha256: 9167ffcc7e3fc2a0291043da97e3ab5864b8e2f8d602faee7e3c074e0ca04d91
origin:
  sensor: xray
  subject: baggage
  mm_per_px: null
  simulated: false
  terms: SIXray, by Miao et al. (CVPR 2019). For academic use only.
preprocess:
  channels: 3
  size: 320
  scale: 1.0
  level: false
classes:
- gun
- knife
- wrench
rejecting:
- gun
- knife
- wrench
thresholds:
  gun: 0.239
  knife: 0.239
  wrench: 0.239

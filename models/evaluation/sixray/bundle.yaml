format: 1
arch: yolo
sha256: 077b8ef0a55514ae1d8ab5f4ae8a07b2515357e2d3dd94ffbbe0eb60ba53be2f
origin:
  sensor: xray
  subject: baggage
  mm_per_px: null
  simulated: false
  terms: SIXray, by Miao et al. (CVPR 2019). For academic use only.
preprocess:
  channels: 3
  size: 256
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
  gun: 0.2156
  knife: 0.2156
  wrench: 0.2156

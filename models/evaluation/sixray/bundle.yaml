format: 1
arch: yolo
sha256: d5d6415eee784cf7497611ca37570107c7f1cc42cb2c7189917f9f3bdc807e82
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
  gun: 0.2618
  knife: 0.2618
  wrench: 0.2618

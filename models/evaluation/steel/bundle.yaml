format: 1
arch: yolo
sha256: c48923e0a2e01ee4a53c78ecb33f9f5fa7791ec0dbfd2583070fa4cc6573b712
origin:
  sensor: camera
  subject: hot-rolled steel
  mm_per_px: null
  simulated: false
  terms: NEU-DET, by Song, Yan and He (Northeastern University). No licence is stated.
preprocess:
  channels: 1
  size: 192
  scale: 1.0
  level: true
classes:
- crazing
- inclusion
- patches
- pitted_surface
- rolled-in_scale
- scratches
rejecting:
- crazing
- inclusion
- patches
- pitted_surface
- rolled-in_scale
- scratches
thresholds:
  crazing: 0.2103
  inclusion: 0.3842
  patches: 0.4145
  pitted_surface: 0.279
  rolled-in_scale: 0.2913
  scratches: 0.2636

format: 1
arch: yolo
sha256: 7c76e17a87f228f9af3f6dbeecf14f7799c90b1a6d3372f345a0e3bf19b22089
origin:
  sensor: camera
  subject: hot-rolled steel
  mm_per_px: null
  simulated: false
  terms: NEU-DET, by Song, Yan and He (Northeastern University). No licence is stated.
preprocess:
  channels: 1
  size: null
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
  crazing: 0.2471
  inclusion: 0.4635
  patches: 0.4749
  pitted_surface: 0.3044
  rolled-in_scale: 0.3142
  scratches: 0.4617

format: 1
arch: yolo
sha256: 62b1ee3fbeabe364a274890257c499117d008386a1d07d06c9c207a29aa22a26
origin:
  sensor: mmwave
  subject: person
  mm_per_px: 5.0
  simulated: true
  terms: made by linesift's simulator
preprocess:
  channels: 3
  size: null
  scale: 1.0
  level: false
classes:
- gun
- knife
- object
- phone
rejecting:
- gun
- knife
- object
- phone
thresholds:
  gun: 0.6
  knife: 0.56
  object: 0.71
  phone: 0.55

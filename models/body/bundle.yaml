format: 1
arch: yolo
sha256: e2bf47d311ddea18b21f2b6033a44fe365e2fd1151f3f056e9169989142ccee1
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
  gun: 0.665
  knife: 0.665
  object: 0.665
  phone: 0.665

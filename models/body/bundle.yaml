format: 1
arch: yolo
sha256: 9f23e6ad64809d32f89eb5ab2eb6a432348231a91fd62cc0c909ae28fa80ab30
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
  gun: 0.735
  knife: 0.735
  object: 0.735
  phone: 0.735

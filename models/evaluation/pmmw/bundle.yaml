format: 1
arch: yolo
sha256: 99b4927d1671bb3e8cd57a64a1e18f3e36e1ad4aaefa1d92e880979ab216e0e9
origin:
  sensor: mmwave
  subject: person, passive
  mm_per_px: null
  simulated: false
  terms: From GitHub user cuipangpang's copy, probably of Pang et al., Sensors 2020.
    No terms are stated.
preprocess:
  channels: 1
  size: 256
  scale: 1.0
  level: false
classes:
- gun
- person
rejecting:
- gun
thresholds:
  gun: 0.5963
  person: 0.269

format: 1
arch: yolo
sha256: 49d621d897dde2bc814d4238e413324d91ad55b586bf4870c44c0d5c2ca980f2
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
  gun: 0.5148
  person: 0.8457

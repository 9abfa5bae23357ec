format: 1
arch: yolo
sha256: d34f30ca34b7ddf9acb6fa766c5f92d841247cac508dcacce25bdba8d4a04b9b
origin:
  sensor: xray
  subject: baggage
  mm_per_px: null
  simulated: false
  terms: From GitHub user cuipangpang's copy, whose origin and terms are not stated.
    The starting weights were trained on SIXray, by Miao et al. (CVPR 2019), which
    is for academic use only.
preprocess:
  channels: 3
  size: 320
  scale: 1.0
  level: false
classes:
- firecrackers
- handcuffs
- knife
- lighter
- lighter_fluid
- nail_polish
- power_bank
- pressure_can
- scissors
- slingshot
rejecting:
- firecrackers
- handcuffs
- knife
- lighter
- lighter_fluid
- nail_polish
- power_bank
- pressure_can
- scissors
- slingshot
thresholds:
  firecrackers: 0.3578
  handcuffs: 0.231
  knife: 0.2664
  lighter: 0.2228
  lighter_fluid: 0.2385
  nail_polish: 0.25
  power_bank: 0.2848
  pressure_can: 0.3321
  scissors: 0.195
  slingshot: 0.2656

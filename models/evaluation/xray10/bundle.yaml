format: 1
arch: yolo
sha256: 438e3bee18cf418da2678653459840eaf6f2d1d957462a739c0b7e49924ac9fc
origin:
  sensor: xray
  subject: baggage
  mm_per_px: null
  simulated: false
  terms: From GitHub user cuipangpang's copy, whose origin and terms are not stated.
preprocess:
  channels: 3
  size: 448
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
  firecrackers: 0.3452
  handcuffs: 0.3957
  knife: 0.3051
  lighter: 0.3244
  lighter_fluid: 0.3854
  nail_polish: 0.25
  power_bank: 0.3044
  pressure_can: 0.2983
  scissors: 0.3178
  slingshot: 0.2952

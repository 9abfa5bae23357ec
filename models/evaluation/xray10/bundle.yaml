format: 1
arch: yolo
sha256: 3267fbb91bee110d00acf17033b13449d354f15965332a32d4685eb221ad94af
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
  firecrackers: 0.355
  handcuffs: 0.3253
  knife: 0.3528
  lighter: 0.2675
  lighter_fluid: 0.3242
  nail_polish: 0.25
  power_bank: 0.3337
  pressure_can: 0.3202
  scissors: 0.3083
  slingshot: 0.3499

# lizardseg sweep experiments/configs/sweep.yaml LABELS --minutes 5 --out sweep
algorithm: bayes
spec: {metric: val_f1, objective: maximize, maxCombo: 20, seed: 1}
parameters:
  model.filters: {type: discrete, values: [8, 16, 24]}
  stages.*.learning_rate: {type: float, min: 0.0003, max: 0.005, scalingType: loguniform}
  stages.subtle.positive_share: {type: float, min: 0.3, max: 0.8}

title: Coating failures
dataset:
  use: rings
  size: 896
  source: {use: synthetic-rings, per_class: 50, size: 1024}
models:
  - {use: pooled-resnet, id: resnet50, size: 896, interpolation: float-bilinear, train: {use: head, balance: true}}
explainers:
  - {use: gradient, output: probability}
  - {use: deconvnet, output: probability}
  - {use: guided-backprop, output: probability}
metrics:
  - feature-sensitivity
  - noise-susceptibility
  - {use: speed, plain: true}  # only `gradient` could use the tuned path
  - {use: model-randomisation, steps: 2}
  - iou
analyses: [inspection-verdict, classification]
sample: {per_class: 2, skip_classes: [OK, good, free, clean, normal]}

# Defaults and named presets. A registry.yaml beside a spec adds presets of its own, and switches a
# bundle off with `bundles: {NAME: {enabled: false}}`.
defaults:
  task: classification
  requirement: limit
  encoder: dinov2

presets:
  explainers:
    controls: [random, edges]
  metrics:
    faithfulness: [deletion, insertion, faithfulness-gap]
    localisation: [pointing-game, relevance-mass, relevance-rank]
    randomisation: [model-randomisation, random-logit]
    robustness: [{use: avg-sensitivity, samples: 5}]
    complexity: [entropy, hoyer]
    axiomatic: [completeness, input-invariance]
    # Quantus's names for metrics that go by another here.
    pixel-flipping: deletion
    mprt: model-randomisation

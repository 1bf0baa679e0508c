# Defaults and named presets. A registry.yaml beside a spec adds presets of its own, and switches a
# bundle off with `bundles: {NAME: {enabled: false}}`.
defaults:
  task: classification
  requirement: limit
  encoder: dinov2

presets:
  explainers:
    controls: [random, edges, centre, blurred-edges]
  metrics:
    faithfulness: [removal-gap, deletion, insertion, faithfulness-gap]
    localisation: [pointing-game, relevance-mass, relevance-rank]
    randomisation: [model-randomisation, random-logit]
    robustness: [{use: avg-sensitivity, samples: 5}]
    complexity: [entropy, hoyer]
    axiomatic: [completeness, input-invariance]
    # As in the evaluation code of RISE's authors, which changes 224 of 224 x 224 pixels a step.
    rise-protocol: [rise-deletion, rise-insertion]
    rise-deletion: {use: deletion, steps: 224, ties: by-position, fill: normalised-zero}
    rise-insertion:
      use: insertion
      steps: 224
      ties: by-position
      fill: {blur: 5, window: 11, padding: normalised-zero}
    confidence: [average-drop, average-increase]
    least-relevant-first: [deletion-lerf, insertion-lerf]
    # Quantus's names for metrics that go by another here.
    pixel-flipping: deletion
    mprt: model-randomisation

# Known bundles, and named presets. A registry.yaml beside a spec adds presets of its own, and
# switches a bundle off with `bundles: {NAME: {enabled: false}}`.
bundles:
  standard: {install: pip install PATH_TO_THE_CLONE}
  audit: {install: pip install PATH_TO_THE_CLONE}
  pv: {install: pip install PATH_TO_THE_CLONE}
  coating: {install: pip install PATH_TO_THE_CLONE}
  zennit: {install: pip install PATH_TO_THE_CLONE}
  quantus: {install: pip install PATH_TO_THE_CLONE}
  captum: {install: 'pip install "PATH_TO_THE_CLONE[captum]"'}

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

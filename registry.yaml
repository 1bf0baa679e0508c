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

# What `xaibench init` writes, as a Jinja template.
init: |
  # yaml-language-server: $schema={{ schema }}
  title: {{ title | yaml }}
  # {{ photos }} photos{{ ": " ~ sizes if classes else ", without class folders" }}.
  {% if table %}
  dataset: {use: table, file: {{ table | yaml }}}
  {% else %}
  dataset: {use: folder, root: {{ root | yaml }}{{ ", masks: " ~ masks | yaml if masks }}}
  {% endif %}
  models:
  {% if factory %}
    - use: python
      id: my-model
      factory: {{ factory | yaml }}
    {% if weights %}
      weights: {{ weights | yaml }}
    {% else %}
      # No weights: unless the factory loads them, the network is random.
    {% endif %}
    {% if classes and "classes" not in known %}
      classes: {{ classes | yaml }}  # must be in the network's output order
    {% endif %}
    {% for key, value in known.items() %}
      {{ key }}: {{ value }}
    {% endfor %}
    {% for key, value in guessed.items() %}
    {% if loop.first %}
      # Guessed{{ " (it gets %.0f%% of %d photos right)" % (100 * accuracy, tried) if tried }}. A wrong value makes every result wrong.
    {% endif %}
      {{ key }}: {{ value | yaml }}
    {% endfor %}
  {% elif classes | length > 1 %}
    # A pretrained network with a new head. For your own: xaibench init FOLDER --model net.py:build
    - {use: timm, id: efficientnet, arch: efficientnet_b0.ra_in1k, train: head}
  {% else %}
    # With nothing to train on, this names ImageNet's classes.
    - {use: timm, id: efficientnet, arch: efficientnet_b0.ra_in1k}
  {% endif %}
  explainers: [grad-cam, occlusion, integrated-gradients, controls]  # xaibench list explainers
  metrics: [faithfulness{{ ", pointing-game, relevance-mass" if masks }}]
  analyses: [shortcuts, dataset-audit, ranking, classification]
  sample: {total: 24}  # explained, evenly from the classes; all evaluation photos are predicted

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

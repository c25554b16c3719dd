name: contract-review
description: Pulls key terms out of contract clauses.

prompts: file://prompt.txt

providers:
  # A small rule-based extractor, unless EVAL_PROVIDER names a model.
  - "{{ env.EVAL_PROVIDER or 'file://extractor_v8.py' }}"

goldens: contract_review

defaultTest:
  assert:
    - type: json-match
      metric: terms
      config: {normalize: true, tolerance: 0.01}

"""Baselines, comparison of runs, and the regression gate.

The gate's rule has four parts:

- `hypotheses`: which drops are tested, and against which threshold (`core.gate_policy` holds the settings).
- `sequential_test`: whether a drop is real or noise, and how many more samples to take.
- `gate_conditions`: errors, overlap, floors, and cost and latency limits.
- `verdict_rule`: how those findings combine into pass, regression or inconclusive.

`gate` and `compare` are the entry points. `matching`, `paired_results`, `groups` and `resampling` prepare the data.
`comparison` defines the result, and `comparison_builder` fills it in.
"""

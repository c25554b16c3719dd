"""Executes, resumes and rescores runs.

A run is `resolve_options`, then `load_suites`, which returns a `RunPlan`, then `execute_plan`, which returns a `Run`.
"""

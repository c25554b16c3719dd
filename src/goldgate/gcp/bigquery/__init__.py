"""BigQuery as a warehouse for goldens, runs and traces. All of Goldgate's GoogleSQL is in this package.

- `tables` and `views` define what `goldgate bigquery init` creates. Add a table or a view there.
- `schema` has their types and DDL, and `client` wraps Google's client.
- `golden_*`, `run_*` and `trace_*` move each kind of data.
- `warehouse` is the plugin entry point through which other packages read.
"""

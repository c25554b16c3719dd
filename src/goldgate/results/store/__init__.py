"""The SQLite store of runs, trials and cached model outputs."""

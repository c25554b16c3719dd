"""File formats that a run can be written in."""

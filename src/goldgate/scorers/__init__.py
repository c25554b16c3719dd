"""Scorers. A new one is a function decorated with `@scorer("name")`, in any module of a subpackage."""

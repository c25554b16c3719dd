"""Clients for chat models: three wire formats behind one call."""

"""One module for each group of dashboard pages."""

"""Versioned golden sets: files that people edit, and the immutable versions released from them."""

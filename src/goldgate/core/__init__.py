"""Records, errors, hashing and secret redaction, shared by every other package."""

VERSION = "0.1.0"

"""Keys of the shared state on the aiohttp application."""

from pathlib import Path

from aiohttp import web

HOME = web.AppKey("home", Path)
"""The store's directory."""

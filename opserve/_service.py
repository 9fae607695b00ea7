"""The public name that needs FastAPI."""

from app.application import create_app as create_app

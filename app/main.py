"""`uvicorn app.main:app`, set by the OPSERVE_* variables."""

from app.application import create_app

app = create_app()

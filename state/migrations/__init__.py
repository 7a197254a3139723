"""Alembic revisions, one a stored format. A released revision is never edited."""

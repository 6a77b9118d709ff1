"""Queries of any database that SQLAlchemy reaches."""

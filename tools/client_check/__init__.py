"""Runs real clients, unmodified, against Quire."""

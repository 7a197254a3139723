"""Asks a model for one reply, whatever its provider and protocol."""

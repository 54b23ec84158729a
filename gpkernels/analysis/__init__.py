"""Stored results: reading histories, ranking fits and detecting steps."""

"""Measuring one benchmark configuration in a fresh process: its timings, diagnostics and status."""

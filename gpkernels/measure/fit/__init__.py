"""A fit inside the worker process: sampling, diagnostics and status."""

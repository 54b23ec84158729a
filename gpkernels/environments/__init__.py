"""A revision of a repository, checked out and installed in its own virtual environment."""

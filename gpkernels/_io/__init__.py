"""File, git and CSV input and output."""

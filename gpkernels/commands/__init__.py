"""The implementation of each CLI command, under the name of that command."""

"""The models of bike rentals."""

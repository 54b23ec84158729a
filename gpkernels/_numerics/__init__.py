"""Internals of the numerical routines: the JAX primitive, special functions and argument validation."""

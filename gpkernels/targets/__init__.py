"""NumPyro, PyMC and JAX models behind one interface, `Target`."""

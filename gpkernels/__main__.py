"""The entry point of `python -m gpkernels`."""

from gpkernels.cli import main

main()

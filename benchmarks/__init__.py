"""The asv suites. They only declare benchmarks; `gpkernels.suite` measures them.

Values may be added to a parameter list. A new axis, name or `version` starts a new history, so change a version only
together with what is measured.

Names, sizes and widths are literals, here and in two other places, for these reasons:

- asv discovers the suites once, and runs them on each commit by parameter index. A list imported from the package would
  differ at an older commit, and its results would be stored under the wrong parameters.
- gate.toml is data that the gate reads from each of the two revisions that it compares.
- `gpkernels cores` runs from an installed package, which does not contain this directory.
- The shapes differ by purpose: small for the gate, two sizes for the history, large for a GPU. A shared constant would
  let a change for one purpose alter another's stored series.

tests/test_suite.py checks the names and the metrics against the package's registries.
"""

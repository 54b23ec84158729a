site_name: gpkernels
site_dir: build/docs
use_directory_urls: false  # so that the site opens from the file system
hooks: [tools/mkdocs_hooks.py]
watch: [gpkernels, README.md, CONTRIBUTING.md, CHANGELOG.md]

theme:
  name: readthedocs
  highlightjs: false  # it loads from a CDN; Pygments highlights at build time instead

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_object_full_path: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Overview: index.md
  - tutorial.md
  - automatic.md
  - Benchmarking:
      - measuring.md
      - own-models.md
      - profiling.md
      - gpu.md
      - cluster.md
      - speed.md
  - Regressions:
      - gate.md
      - tracking.md
      - report.md
  - Modeling:
      - cores.md
      - whitening.md
      - models.md
      - saved-fits.md
      - elections.md
      - bikes.md
      - data.md
  - API reference:
      - api/index.md
      - api/kernels.md
      - api/linalg.md
      - api/hsgp.md
      - api/whiten.md
      - api/suite.md
  - Development:
      - contributing.md
      - architecture.md
      - changelog.md

# Build the site with `make docs`, which first copies the pages to `docs_dir`.
site_name: human-parsing-c
docs_dir: out/docs-source
site_dir: out/docs
use_directory_urls: false  # so that the site also works when it is opened from disk

theme:
  name: material
  font: false  # the default fonts would be loaded from Google
  features: [content.code.copy, navigation.footer, navigation.indexes]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

exclude_docs: __pycache__
not_in_nav: /examples/

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 2
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: README.md
  - Contents: docs/README.md
  - docs/installation.md
  - docs/tutorial.md
  - Guides:
      - docs/guides/photographs.md
      - docs/guides/build.md
      - docs/guides/own-dataset.md
      - docs/guides/run.md
      - docs/guides/masks.md
      - docs/guides/reports.md
      - docs/guides/robustness.md
      - docs/guides/gate.md
      - docs/guides/train.md
      - docs/guides/own-method.md
      - docs/guides/paper.md
      - docs/guides/leaderboard.md
      - docs/guides/clusters.md
  - Our measurements:
      - docs/results/study.md
      - docs/results/estimates.md
      - docs/results/speed.md
  - Reference:
      - docs/reference/datasets.md
      - docs/reference/photographs.md
      - docs/reference/corruptions.md
      - docs/reference/models.md
      - docs/reference/model-formats.md
      - docs/reference/preprocessing.md
      - docs/reference/runs.md
      - docs/reference/masks.md
      - docs/reference/metrics.md
      - docs/reference/sampling.md
      - docs/reference/measures.md
      - docs/reference/reports.md
      - docs/reference/augmentations.md
      - docs/reference/recipes.md
      - docs/reference/fine-tuning.md
      - docs/reference/departures.md
      - docs/reference/formats.md
      - docs/reference/architecture.md
  - Python API:
      - docs/api/README.md
      - docs/api/manifests.md
      - docs/api/benchmark_builder.md
      - docs/api/human_parsers.md
      - docs/api/evaluator.md
      - docs/api/heteraug.md
  - docs/glossary.md
  - CHANGELOG.md
  - CONTRIBUTING.md

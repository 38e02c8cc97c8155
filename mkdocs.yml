site_name: nli-engine
site_dir: build/site
use_directory_urls: false
strict: true
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/generated_pages.py]
exclude_docs: "*.py\n__pycache__"
validation: {anchors: warn, omitted_files: warn, absolute_links: warn, unrecognized_links: warn}
nav:
  - index.md
  - tasks.md
  - files.md
  - tuning.md
  - evaluating.md
  - shares.md
  - speed.md
  - nightly.md
  - training.md
  - models.md
  - gpus.md
  - python.md
  - commands.md
  - benchmarks.md
  - changelog.md
  - architecture.md
  - contributing.md

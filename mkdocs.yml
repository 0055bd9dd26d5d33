site_name: o2flow
site_dir: build/site
strict: true
use_directory_urls: false # so that the site can be read from a folder, without a server
exclude_docs: key_meanings.toml

theme:
  name: readthedocs
  highlightjs: false # or each page would fetch it from another host

extra_css: [site.css]

markdown_extensions:
  - toc: { permalink: true }

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - index.md
  - from-o2.md
  - Tutorial:
      - tutorial/first-run.md
      - tutorial/physics.md
  - How to:
      - how-to/reco.md
      - how-to/workflows.md
      - how-to/inputs.md
      - how-to/operating.md
      - how-to/farm.md
      - how-to/analysis.md
      - how-to/python.md
      - how-to/other-detectors.md
      - how-to/quality.md
  - Reference:
      - reference/commands.md
      - reference/keys.md
      - reference/files.md
      - reference/limits.md
  - Method:
      - method/its-clustering.md
      - method/its-tracking.md
      - method/tpc-tracking.md
      - method/tpc-distortions.md
      - method/vertices.md
      - method/v0s.md
      - method/compression.md
      - method/physics.md
      - method/performance.md
      - method/architecture.md

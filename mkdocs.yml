site_name: Kiln
site_description: A JIT compiler and runtime for compute kernels
site_dir: build/site
use_directory_urls: false
exclude_docs: |
  /hooks.py
  /requirements.txt
  __pycache__/
not_in_nav: /source/
hooks: [docs/hooks.py]
watch: [README.md, python/kiln]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 4 }

plugins:
  - search:
      separator: '[\s\-.,()]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            # Only the sources and stubs are read, so the site builds without the extension module.
            allow_inspection: false
            filters: ["!^_", "^__(call|getitem)__$"]
            heading_level: 3
            inherited_members: true
            line_length: 88
            members_order: source
            merge_init_into_class: true
            docstring_section_style: list
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: index.md
  - Getting started:
      - install.md
      - tutorials/tiles.md
      - tutorials/loops.md
      - tutorials/tensors.md
      - tutorials/threads.md
      - tutorials/cuda.md
      - coming_from.md
  - Guides:
      - language.md
      - schedules.md
      - cuda.md
      - ptx.md
      - programs.md
      - gpu.md
      - accelerators.md
      - modules.md
      - tuning.md
      - pytorch.md
  - Reference:
      - reference.md
      - builtins.md
      - ops.md
      - native.md
      - command.md
  - Internals:
      - performance.md
      - architecture.md

site_name: gpuload
site_description: Parquet to bucketed, windowed, collated tensors, on the GPU or the CPU
site_dir: build/site
use_directory_urls: false  # So that the built site also works from a folder, with no server.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  anchors: warn
  unrecognized_links: warn

hooks: [ci/mkdocs_hooks.py]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, returns_multiple_items: false, returns_named_value: false }
            filters: ["!^_"]
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

site_name: jtemb
theme: readthedocs
use_directory_urls: false
strict: true
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
exclude_docs: "*.py\n__pycache__"
hooks: [docs/hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_labels: false
            heading_level: 3
            members_order: source
            show_if_no_docstring: true
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            filters: ["!^_", "^__call__$"]
            merge_init_into_class: true
            docstring_options: {warnings: false}
            extensions: ["docs/hooks.py:FenceExamples", "docs/hooks.py:LinkToSource"]
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}
extra_javascript: [https://cdnjs.cloudflare.com/ajax/libs/mathjax/3.2.2/es5/tex-mml-chtml.js]
nav:
  - Get started: [README.md, command.md, choosing.md]
  - How to:
      [tables.md, no-labels.md, values.md, pretrained.md, conv.md, page.md, confidence.md, items.md,
       extending.md, experiments.md, scaling.md]
  - Results: [results-2012.md, results-2010.md, tails.md, results-beyond.md, performance.md]
  - Reference:
      [api.md, reference.md, flags.md, method.md, model-files.md, CHANGELOG.md, CONTRIBUTING.md]

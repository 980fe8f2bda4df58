site_name: dbn
site_description: Deep belief networks, restricted and deep Boltzmann machines on PyTorch
strict: true
# Pages then also open straight from the disk.
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/site_hooks.py]
exclude_docs: "*.py\n__pycache__/"
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
not_in_nav: examples/
markdown_extensions: [{toc: {slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}}}]
extra_css: [site.css]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            extensions: [docs/site_docstrings.py]
            show_root_toc_entry: false
            show_source: false
            show_bases: false
nav:
  - index.md
  - Start: [tutorial.md, gallery.md]
  - Guides: [table-guide.md, images.md, series.md, sequences.md, recommender.md, research.md, looking.md]
  - How it works:
      [models.md, learning.md, likelihood.md, finetuning.md, tables.md, questions.md, results.md, performance.md]
  - Reference:
      [data.md, encoding.md, commands.md, yaml.md, python.md, estimators.md, api.md, files.md, scaling.md,
       extending.md, architecture.md]

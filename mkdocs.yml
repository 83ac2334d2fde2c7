site_name: pp_scope
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Your data: [numbers.md, live.md, labels.md, other-models.md, streams.md, context.md]
  - Running it: [production.md, serving.md]
  - Reference: [api.md, cli.md, files.md, changelog.md]
  - How it works: [model.md, inference.md, architecture.md]
  - Results: [results.md, reliability.md]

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
  - How-to: [audit.md, compare.md, report.md, streams.md, known-labels.md, tables.md, context.md, files.md, cluster.md]
  - Reference: [api.md, cli.md, model-file.md, limits.md]
  - The maths: [model.md, ep.md, default.md]
  - Measurements: [results.md, paper.md, speed.md]
  - architecture.md

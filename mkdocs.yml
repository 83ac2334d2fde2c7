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
  - Your data: [measurements-guide.md, known-labels.md, embeddings.md, tags.md, outside-models.md, streams.md, files.md, context.md]
  - Running it: [production.md, health.md, serving.md, cluster.md, audit.md]
  - Reference: [api.md, cli.md, limits.md, glossary.md]
  - The maths: [model.md, default.md, inference.md, paper.md]
  - Results:
      [measurements/vectors.md, measurements/field.md, measurements/labels.md, measurements/health.md, measurements/speed.md]
  - architecture.md

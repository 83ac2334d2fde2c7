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
  - measurements-guide.md
  - How-to:
      [production.md, health.md, serving.md, compare.md, embeddings.md, outside-models.md, known-labels.md, report.md, streams.md,
       tables.md, tags.md, audit.md, numpyro.md, context.md, files.md, cluster.md]
  - Reference: [api.md, cli.md, model-file.md, limits.md, glossary.md]
  - The maths: [model.md, default.md, ep.md, gibbs.md, paper.md]
  - Measurements:
      [measurements/vectors.md, measurements/field.md, measurements/evidence.md, measurements/labels.md, measurements/health.md, measurements/one-scope.md,
       measurements/peers.md, measurements/audits.md, measurements/speed.md, measurements/scaling.md,
       measurements/night.md, measurements/streams.md, measurements/tables.md, measurements/tags.md, measurements/context.md]
  - architecture.md

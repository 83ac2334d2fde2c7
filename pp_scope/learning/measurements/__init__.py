"""The default for measurements: from a scope of sensor features, embeddings or numbers to a network with a mixture."""

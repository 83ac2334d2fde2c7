"""The default for words, categories and embeddings: from flat logits and a scope to its Network."""

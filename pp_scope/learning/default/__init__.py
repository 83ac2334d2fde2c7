"""The default preset: from flat logits and a scope to its Network."""

"""The experiments behind the figures in the docs. Run each as `python -m comparisons.<name>`."""

"""The experiments behind the published figures. README.md lists them; run each as `python -m comparisons.NAME`."""

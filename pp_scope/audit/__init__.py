"""Check EP against NUTS and enumeration on one network. Importing this package imports no backend."""

"""The models of Taskar, Wong and Koller (2003), as printed."""

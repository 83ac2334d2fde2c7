"""The flat model: a logistic regression for each view of the rows, blended as held-out rows advise."""

"""Pictures, labelled data sets and their checks."""

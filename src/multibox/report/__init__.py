"""Pictures, plots and pages for people to read."""

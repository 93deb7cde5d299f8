"""One module for each job, joining the parts below."""

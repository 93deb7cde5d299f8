"""One module for each command, joining the parts below."""

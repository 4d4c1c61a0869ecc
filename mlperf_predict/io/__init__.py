"""From files to a table: readers know a format, parsing knows cells, layout knows which column is what."""

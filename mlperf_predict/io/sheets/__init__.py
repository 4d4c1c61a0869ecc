"""From the rows of a sheet or a document to one table: its blocks, its header, its body."""

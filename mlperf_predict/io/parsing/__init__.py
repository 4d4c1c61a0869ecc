"""From the text of cells to numbers, truth values and categories."""

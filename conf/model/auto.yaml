# A table's own time, from its own inputs.
name: auto

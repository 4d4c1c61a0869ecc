"""`train` and `Run`: all that the commands do, from Python."""

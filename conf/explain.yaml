# The folder that `train` printed, or several with commas between them. By default the latest under runs/.
run: null
at: {} # explain only the runs with these values, as in at.machine=cirrus

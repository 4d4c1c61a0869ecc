# The folder that `train` printed, or several with commas between them. By default the latest under runs/.
run: null

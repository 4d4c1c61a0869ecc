run: null # a run's folder; run=COMP,COMM adds two up; by default the latest comm and comp runs
at: {} # points on the command line, as in at.processors=64,128 at.size=1000; every combination is predicted
level: 0.9 # the probability that a new measurement lies between low and high

data: # `convert --help` lists all of these
  path: null # a table of points; `at` adds or replaces its columns

run: null # a run's folder, several with commas between, or a sweep's; by default the latest comm and comp runs
baselines: null # methods to try on the same split; by default linear, log and ernest, or Datta's for model=network
axis: null # the input of the scale-out check; by default the processor count, or else the widest input
machine: null # a category, each of whose values is tried as a new machine with three runs
at: {} # the slice that the figures show, as in at.machine=cirrus
figures: [] # further formats to save the figures in: pdf, svg
price: null # of a node-hour, as for advise; the explorer's cost is then money

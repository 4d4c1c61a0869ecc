run: null # a run's folder, several with commas between, or a sweep's; by default the latest comm and comp runs
baselines: null # methods to try on the same split; by default linear and log, and Datta's for model=network
axis: null # the input of the scale-out check; by default the processor count, or else the widest input

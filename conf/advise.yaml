run: null          # the folder that `train` printed; run=COMP,COMM adds two up. By default the latest under runs/.
at: {}             # the problem: at.size=4000. A list or a range offers a choice: at.processors=[64,128,256]
choose: []         # inputs to choose among their measured values, besides processors, nodes, ppn, threads and gpus
constraints: []    # beside the study's own: 'constraints=["processors * threads <= 64"]'
any_layout: false  # true also offers numbers of ranks, threads or GPUs a node that the machine never ran
roles: {}          # a column that `train` did not recognise: roles.processors=NAME
scaling: null      # weak or strong; by default the run's own
price: null        # of a node-hour, or else a GPU-hour or a core-hour: price=0.5, or price.MACHINE=0.5 for each
deadline: null     # for the cheapest configuration: 600 (seconds), 90min, 2h or 01:30:00
efficiency: 0.7    # the parallel efficiency to keep, against the fewest cores considered
probability: null  # with which a run stays within slurm_time or slurm_mem, and ends by the deadline. Unset it is
                   # 0.95, but `cheapest` takes a stated risk where that would cost over 4 times as much
level: 0.9         # of the intervals
memory_of: null    # whose memory the target is: rank, node or job. By default as its name says, or else a rank's

data:              # `convert --help` lists all of these
  path: null       # planned runs, with a column `count`, whose total is wanted; `at` adds or replaces columns

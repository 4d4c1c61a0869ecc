run: null          # the folder that `train` printed; run=COMP,COMM adds two up. By default the latest under runs/.
at: {}             # the problem: at.size=4000. A list or a range offers a choice: at.processors=[64,128,256]
choose: []         # inputs to choose among their measured values, besides processors, nodes, ppn and threads
constraints: []    # beside the study's own: 'constraints=["processors * threads <= 64"]'
roles: {}          # a column that `train` did not recognise: roles.processors=NAME
deadline: null     # for the cheapest configuration: 600 (seconds), 90min, 2h or 01:30:00
efficiency: 0.7    # the parallel efficiency to keep, against the fewest cores considered
probability: 0.95  # with which a run ends within slurm_time, and by the deadline
level: 0.9         # of the intervals

run: null     # the folder that `train` printed; run=COMP,COMM adds two up. By default the latest under runs/.
space: {}     # what may be measured: space.processors=[2,4,8]. By default the study's values, or the measured ones.
region: {}    # where predictions matter: region.processors=[256,512]. By default the whole space.
budget: null  # core-seconds, repetitions included. By default a quarter of what the table has cost.
count: 20     # the most points to list

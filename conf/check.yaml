run: null          # the folder that `train` printed. By default the latest under runs/.
threshold: 0.05    # the smallest change that counts, however sure it is
false_alarms: 0.02 # the probability that unchanged code fails the check, however many rows there are
markdown: false    # true prints a comment for a pull request in place of the table

data:              # `convert --help` lists all of these
  path: null       # the new measurements, in any format that `train` reads

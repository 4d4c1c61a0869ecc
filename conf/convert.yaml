keep: [] # columns to print besides the inputs and the time, as in keep=[repetition,t_avg]

data: # every command that reads a table takes these
  path: null # a file, a folder, a glob, or a pattern such as 'np{processors}/run.log'
  target: null # the time column, where there are several or none is named like one
  unit: null # of times that state none: s, ms, us, ns, min or h; by default seconds
  inputs: null # the input columns, as in data.inputs=[nodes,size]; by default they are chosen from the table
  exclude: [] # columns that are no inputs
  where: {} # the rows to keep, as in data.where.benchmark=latency or data.where.nodes=1,2,4
  constants: {} # inputs that the files do not state, as in data.constants.processors=64
  columns: null # the column names, for a table whose header is missing or broken
  across: null # for a table with a time column for each value of an input: that input's name
  decimal: null # point or comma, where the numbers leave it open
  sheet: null # the sheet of a workbook

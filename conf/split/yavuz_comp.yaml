# The paper's Table 2, in configurations.
train: 140
test: 60
validation: 20

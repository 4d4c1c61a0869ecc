# The paper's Table 2, in configurations.
train: 220
test: 53
validation: 27

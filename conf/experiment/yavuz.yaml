# @package _global_
# Yavuz's study on the simulated Sun clusters. The paper's splits are in conf/split/.
defaults:
  - override /data: yavuz
  - override /model: comm

# What `train -m experiment=yavuz` runs.
hydra:
  sweeper:
    params:
      model: comm,comp
      method: ensemble,mlp

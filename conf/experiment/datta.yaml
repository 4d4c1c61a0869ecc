# @package _global_
# Datta's study on emulated nodes.
defaults:
  - override /data: datta
  - override /model: network

# What `train -m experiment=datta` runs.
hydra:
  sweeper:
    params:
      method: linear,log,piecewise,product,ensemble

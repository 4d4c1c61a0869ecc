# @package _global_
# Datta's model of message time: method=linear and method=log take the paper's terms.
defaults:
  - override /data: datta

model:
  name: network
  terms: network

# @package _global_
# Ours: DAC, with options that are distinct, used and lasting.
defaults:
  - dac
  - _self_

algo: balanced_options
agent: {shared_heads: true}
loss: {hellinger_coeff: 0.05, hellinger_target: 0.9}
auxiliary: {balance_coeff: 0.3, duration_coeff: 1.0, target_duration: 10}

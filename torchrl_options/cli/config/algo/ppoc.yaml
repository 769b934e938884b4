# @package _global_
# Proximal policy option-critic (Klissarov et al. 2017), whose terminations learn very slowly.
defaults:
  - ppo
  - _self_

algo: ppoc
agent: {num_options: 4, selector: softmax}
loss: {deliberation_cost: 0.01, selector_entropy_coeff: 0.01}
update: {termination_lr: 5.0e-7}

# @package _global_
# Option-critic as in Hyun et al. 2019. The paper gives no deliberation cost; this one is ours.
defaults:
  - a2c
  - _self_
  - optional /tuning/oc: ${family}

algo: oc
agent: {num_options: 4, selector: epsilon_greedy, eps_init: 0.01}
loss: {deliberation_cost: 0.01}

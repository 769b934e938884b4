# @package _global_
# One option, and one full-batch step per rollout. The optimiser settings are Tianshou's.
defaults:
  - _self_
  - optional /tuning/a2c: ${family}
  - optional /game/a2c: ${game}

algo: a2c
num_envs: 16
rollout_length: 5
optimizer: {name: rmsprop, lr: 7.0e-4, anneal: true}

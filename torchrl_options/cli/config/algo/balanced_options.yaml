# @package _global_
# Ours: DAC, with options that are distinct, used and lasting.
defaults:
  - dac
  - _self_
  - optional /tuning/balanced_options: ${family}
  - optional /game/balanced_options: ${game}

algo: balanced_options
agent: {shared_heads: true}
loss: {hellinger_coeff: 0.05, hellinger_target: 0.9}
auxiliary: {balance_coeff: 1.2, duration_coeff: 1.0, target_duration: 12}

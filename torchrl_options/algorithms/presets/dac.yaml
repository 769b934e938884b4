# The double actor-critic (Zhang and Whiteson 2019), on PPO.
extends: ppo
agent: {num_options: 4, selector: softmax}
loss: {double_actor: true, selector_entropy_coeff: 0.01}

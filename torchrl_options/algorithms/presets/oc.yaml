# Option-critic as in Hyun et al. 2019. The paper gives no deliberation cost; this one is ours.
extends: a2c
agent: {num_options: 4, selector: epsilon_greedy, eps_init: 0.01}
loss: {deliberation_cost: 0.01}

families:
  # Ours. Idle options keep up with the busy one, and noise in their values rarely ends it.
  mujoco:
    agent: {shared_heads: true}
    loss: {deliberation_cost: 0.05}

# Ours. With a cost, one option takes every step of Hopper and Walker2d, unlike in the paper.
tasks:
  # The margin ends an option even where it is the best, so that none can stop ending for good.
  hopper: {loss: {deliberation_cost: 0.0, termination_margin: -0.002}}
  walker2d: {loss: {deliberation_cost: 0.0, gamma: 0.995}}
  # Tianshou's A2C. With the family's settings, it often settles for a weak first stroke.
  swimmer:
    agent: {initial_log_scale: -0.5}
    loss: {gamma: 0.99, lmbda: 0.95, entropy_coeff: 0.01}
    optimizer: {lr: 7.0e-4, max_grad_norm: 0.5}
    value_optimizer: {lr: 7.0e-4}

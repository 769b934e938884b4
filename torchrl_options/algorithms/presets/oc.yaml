# Option-critic as in Hyun et al. 2019. The paper gives no deliberation cost; this one is ours.
extends: a2c
agent: {num_options: 4, selector: epsilon_greedy, eps_init: 0.01}
loss: {deliberation_cost: 0.01}

families:
  # Ours. Idle options keep up with the busy one, and noise in their values rarely ends it.
  mujoco:
    agent: {shared_heads: true}
    loss: {deliberation_cost: 0.05}

# Interest option-critic (Khetarpal et al. 2020), on PPO. The settings are ours.
extends: ppo
agent: {num_options: 4, selector: interest}
loss: {deliberation_cost: 0.01, selector_entropy_coeff: 0.01}

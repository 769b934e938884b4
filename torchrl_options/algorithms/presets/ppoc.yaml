# Proximal policy option-critic (Klissarov et al. 2017), whose terminations learn very slowly.
extends: ppo
agent: {num_options: 4, selector: softmax}
loss: {deliberation_cost: 0.01, selector_entropy_coeff: 0.01}
termination_optimizer: {lr: 5.0e-7}

# Proximal policy option-critic (Klissarov et al. 2017).
extends: ppo
agent: {num_options: 4, selector: softmax, detach_choice: true}
loss: {deliberation_cost: 0.01, selector_entropy_coeff: 0.01}
# Their code names 5e-7, but its one Adam then applies the same momentum at the main rate.
termination_optimizer: {lr: 2.0e-4}

# Multi-updates option-critic (Klissarov and Precup 2021), on PPO. Each eta is theirs, from
# MiniWorld, Four Rooms and Ant. The rest is ours.
extends: ppo
algorithm: torchrl_options.MOCLoss
agent: {num_options: 4, selector: softmax}
loss: {eta: 0.7, termination_margin: 0.01, selector_entropy_coeff: 0.01}

families:
  four_rooms: {loss: {eta: 0.3}}
  mujoco: {loss: {eta: 0.9}}

# @package _global_
# Ours, tuned on CartpoleSwingup.
num_envs: 32
loss: {entropy_coeff: 0.0}
update: {epochs: 10}
optimizer: {lr: 1.0e-3}

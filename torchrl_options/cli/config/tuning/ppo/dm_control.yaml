# @package _global_
# Ours, tuned on CartpoleSwingup. All episodes last 1,000 steps, so the envs move in step, and after
# short rollouts the agent forgets the part of the episode that they did not cover.
num_envs: 32
rollout_length: 256
agent: {initial_log_scale: 0.0}
loss: {gamma: 0.995, lmbda: 0.97}
update: {epochs: 6, minibatches: 16}
optimizer: {lr: 1.0e-3}

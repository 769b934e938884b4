# @package _global_
# Ours, tuned on CartpoleSwingup. All episodes last 1,000 steps, so the envs move in step, and after
# short rollouts the agent forgets the part of the episode that they did not cover.
rollout_length: 512
update: {epochs: 10, minibatches: 16}
optimizer: {lr: 1.0e-3}

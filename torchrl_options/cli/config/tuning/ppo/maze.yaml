# @package _global_
# Ours, tuned on PointMaze_UMaze. With less noise the agent finds only the goals in plain sight.
num_envs: 64
agent: {initial_log_scale: 0.0}
loss: {gamma: 0.995, lmbda: 0.98, entropy_coeff: 0.05}
optimizer: {lr: 1.0e-3}

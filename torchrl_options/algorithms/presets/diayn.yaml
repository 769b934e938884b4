# DIAYN (Eysenbach et al. 2019). It was published on SAC, so all of these settings are ours.
extends: ppo
algorithm: torchrl_options.DIAYNLoss
num_envs: 64
rollout_length: 64
agent: {num_options: 8, selector: uniform, termination: 0.02, hidden_sizes: [128, 128]}
loss: {clip_value: null}
update: {epochs: 4, minibatches: 4}
optimizer: {lr: 1.0e-3}

families:
  # Chosen for METRA on Ant, which with more noise jumps and lands on its back.
  mujoco:
    agent: {initial_log_scale: -1.4, shared_heads: true}
    loss: {gamma: 0.99, lmbda: 0.95}  # not those that PPO has for a task's own reward
    update: {epochs: 4, minibatches: 8}
    optimizer: {lr: 6.0e-4}

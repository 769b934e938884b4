# One option, and epochs of minibatches on the clipped surrogate.
algorithm: torchrl_options.OptionCriticLoss
num_envs: 16
rollout_length: 128
loss: {clip_epsilon: 0.2, clip_value: 0.2, normalize_advantage: true}
update: {epochs: 4, minibatches: 8}
optimizer: {name: adam, lr: 3.0e-4, anneal: true}

families:
  # Ours.
  mujoco:
    loss: {entropy_coeff: 0.0}
    update: {epochs: 10}
  # Ours, tuned on PointMaze_UMaze. With less noise the agent finds only the goals in plain sight.
  maze:
    num_envs: 64
    agent: {initial_log_scale: 0.0}
    loss: {gamma: 0.995, lmbda: 0.98, entropy_coeff: 0.05}
    optimizer: {lr: 1.0e-3}
  # Ours, tuned on CartpoleSwingup. With a shorter horizon or less noise, the pole keeps spinning.
  dm_control:
    num_envs: 32
    rollout_length: 256
    agent: {initial_log_scale: 0.0}
    loss: {gamma: 0.995, lmbda: 0.97}
    update: {epochs: 6, minibatches: 16}
    optimizer: {lr: 1.0e-3}
  # Raileanu and Fergus 2021. The floor on action probabilities belongs to the options paper.
  procgen:
    num_envs: 64
    rollout_length: 256
    agent: {min_prob: 0.0}
    loss: {critic_coeff: 0.25}  # their 0.5 weighs half the squared error
    update: {epochs: 3}
    optimizer: {lr: 5.0e-4, anneal: false}
  # Ours: Procgen's settings on a shorter rollout.
  corridor:
    num_envs: 64
    rollout_length: 32
    agent: {min_prob: 0.0}
    update: {epochs: 3}
    optimizer: {lr: 5.0e-4, anneal: false}

# Ours, tuned for flat PPO and for balanced options.
tasks:
  walker2d: {loss: {gamma: 0.995}, agent: {initial_log_scale: -0.8}}
  halfcheetah: {loss: {gamma: 0.995}, agent: {initial_log_scale: -0.8}}
  # With this discount and less noise, it often learns to stand still.
  hopper:
    agent: {initial_log_scale: 0.0}
    loss: {gamma: 0.995}
    optimizer: {lr: 5.0e-4}
  # Its strokes pay off late, so both the return and its estimate must look far ahead. With a
  # clipped critic and fewer steps of the optimiser, it often settles for a slow stroke.
  swimmer:
    rollout_length: 256
    agent: {initial_log_scale: 0.0}
    loss: {gamma: 0.9999, lmbda: 0.98, clip_value: null}
    update: {minibatches: 16}
    optimizer: {lr: 6.0e-4}

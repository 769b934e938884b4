# Ours: DAC, with options that are distinct, used and lasting.
extends: dac
algorithm: torchrl_options.BalancedOptionsLoss
agent: {shared_heads: true}
loss: {hellinger_floor: 0.55}

families:
  # Its paths are short, and its options must disagree on moves that are nearly as good.
  four_rooms:
    num_envs: 64
    rollout_length: 32
    loss:
      gamma: 0.95
      target_duration: 5
      hellinger_coeff: 0.2
      hellinger_target: 0.8
      hellinger_floor: null
    update: {minibatches: 4}
    optimizer: {lr: 2.0e-3}
  mujoco:
    loss: {gamma: 0.995}
    # With more noise, HalfCheetah may learn to run on its back; with less, Hopper to stand still.
    agent: {initial_log_scale: -0.8}

tasks:
  # The rate at which the settings above were tuned, and not flat PPO's.
  hopper: {optimizer: {lr: 3.0e-4}}
  # PPO's horizon and noise for this task, with the update that the other tasks have.
  swimmer:
    agent: {initial_log_scale: 0.0}
    loss: {gamma: 0.9999, lmbda: 0.99, clip_value: 0.2}
    update: {minibatches: 8}

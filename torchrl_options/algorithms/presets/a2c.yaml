# One option, and one full-batch step per rollout. The optimiser settings are Tianshou's.
algorithm: torchrl_options.OptionCriticLoss
num_envs: 16
rollout_length: 5
optimizer: {name: rmsprop, lr: 7.0e-4, anneal: true}

families:
  # The paper stacks four frames on MuJoCo too. The rest is ours.
  mujoco:
    task: {frame_stack: 4}
    agent: {initial_log_scale: 0.0}
    loss: {gamma: 0.993, lmbda: 1.0, entropy_coeff: 0.0}
    # Five steps rarely reach a fall, so the policy depends on the critic, which must learn faster.
    value_optimizer: {lr: 3.0e-3, max_grad_norm: 0.5}
    # Nearly every gradient exceeds this limit, so a rare fall gives no larger step than the rest.
    optimizer: {lr: 4.0e-4, max_grad_norm: 0.01}

tasks:
  # With more noise at the start, it may fall over and learn to run on its back.
  halfcheetah: {agent: {initial_log_scale: -1.2}}
  # With the usual discount it runs until it falls. With this one, Hopper would stand still.
  walker2d: {loss: {gamma: 0.996}}

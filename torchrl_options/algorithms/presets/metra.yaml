# METRA (Park et al. 2024). It was published on SAC, so all of these settings are ours.
extends: diayn
algorithm: torchrl_options.METRALoss

families:
  # Without a cap, Ant learns to leap, and often lands on its back.
  mujoco: {loss: {reward_cap: 0.35}}

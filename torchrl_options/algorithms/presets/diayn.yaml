# DIAYN (Eysenbach et al. 2019). It was published on SAC, so all of these settings are ours.
extends: ppo
algorithm: torchrl_options.DIAYNLoss
num_envs: 64
rollout_length: 64
agent: {num_options: 8, selector: uniform, termination: 0.02, hidden_sizes: [128, 128]}
loss: {clip_value: null}
update: {epochs: 4, minibatches: 4}
optimizer: {lr: 1.0e-3}

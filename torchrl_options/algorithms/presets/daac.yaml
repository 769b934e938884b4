# Decoupled advantage actor-critic (Raileanu and Fergus 2021).
extends: ppo
algorithm: torchrl_options.DAACLoss
agent: {shared_encoder: false, selector: softmax}
update: {value_epochs: 9, value_every: 1}

families:
  procgen: {update: {epochs: 1}, loss: {critic_coeff: 0.5}}
  # Ours: as many epochs as PPO has here, for both networks.
  corridor: {update: {value_epochs: 3}}

tasks:
  bigfish: {update: {value_every: 32}, loss: {advantage_coeff: 0.05}}
  chaser: {update: {value_epochs: 1}, loss: {advantage_coeff: 0.15}}
  climber: {loss: {advantage_coeff: 0.05}}
  dodgeball: {update: {value_every: 32}}
  miner: {update: {value_every: 32}}
  plunder: {update: {value_epochs: 1, value_every: 8}, loss: {advantage_coeff: 0.3}}

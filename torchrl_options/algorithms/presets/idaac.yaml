# DAAC with the order discriminator (Raileanu and Fergus 2021).
extends: daac
algorithm: torchrl_options.IDAACLoss

tasks:
  bigfish: {loss: {order_coeff: 0.01, discriminator_hidden_size: 4}}
  climber: {loss: {discriminator_hidden_size: 64}}
  dodgeball: {loss: {discriminator_hidden_size: 64}}
  miner: {loss: {order_coeff: 0.1, discriminator_hidden_size: 64}}
  plunder: {loss: {order_coeff: 0.1}}

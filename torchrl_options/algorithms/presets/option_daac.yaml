# Ours: options and the Hellinger regulariser on DAAC's policy network.
extends: daac
agent: {num_options: 4, shared_heads: true}
loss: {hellinger_coeff: 0.01, deliberation_cost: 0.01, selector_entropy_coeff: 0.01}

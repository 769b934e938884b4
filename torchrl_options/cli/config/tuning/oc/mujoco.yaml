# @package _global_
# Ours. Idle options keep up with the busy one, and noise in their values rarely ends it.
agent: {shared_heads: true}
loss: {deliberation_cost: 0.05}

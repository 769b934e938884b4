# @package _global_
# The paper stacks four frames on MuJoCo too. The rest is ours.
task: {frame_stack: 4}
agent: {initial_log_scale: 0.0}
loss: {gamma: 0.993, lmbda: 1.0, entropy_coeff: 0.0}

# Five steps rarely reach a fall, so the policy depends on the critic, which must learn faster.
update: {separate_critic: true}
value_optimizer: {lr: 3.0e-3, max_grad_norm: 0.5}
# Nearly every gradient exceeds this limit, so a rare fall gives no larger step than the rest.
optimizer: {lr: 4.0e-4, max_grad_norm: 0.01}

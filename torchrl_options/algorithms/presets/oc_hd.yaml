# Option-critic with the Hellinger regulariser. The paper gives no weight; this one is ours.
extends: oc
loss: {hellinger_coeff: 0.01}

tasks:
  walker2d: {loss: {hellinger_coeff: 0.002}}
  swimmer: {loss: {hellinger_coeff: 0.002}}

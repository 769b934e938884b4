"""Pure tensor maths."""

from torchrl_options.functional.distances import (
    hellinger_categorical,
    hellinger_gaussian,
    hellinger_of_product,
    kl_categorical,
    kl_gaussian,
    option_pairs,
    pair_weights,
)
from torchrl_options.functional.pairs import episode_index, order_partners, partners_adjacent
from torchrl_options.functional.probabilities import (
    choice_probs,
    clipped_gaussian_entropy,
    clipped_gaussian_log_prob,
    epsilon_greedy,
    floored_log_softmax,
    one_hot,
    sample_categorical,
)
from torchrl_options.functional.returns import (
    arrival_value,
    explained_variance,
    option_lambda_return,
    pick,
    standardize,
)
from torchrl_options.functional.surrogates import (
    clipped_squared_error,
    clipped_surrogate_loss,
    policy_gradient_loss,
    squared_error,
    termination_loss,
)

__all__ = [
    "arrival_value",
    "choice_probs",
    "clipped_gaussian_entropy",
    "clipped_gaussian_log_prob",
    "clipped_squared_error",
    "clipped_surrogate_loss",
    "episode_index",
    "epsilon_greedy",
    "explained_variance",
    "floored_log_softmax",
    "hellinger_categorical",
    "hellinger_gaussian",
    "hellinger_of_product",
    "kl_categorical",
    "kl_gaussian",
    "one_hot",
    "option_lambda_return",
    "option_pairs",
    "order_partners",
    "pair_weights",
    "partners_adjacent",
    "pick",
    "policy_gradient_loss",
    "sample_categorical",
    "squared_error",
    "standardize",
    "termination_loss",
]

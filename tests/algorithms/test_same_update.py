"""A run's update is that of the public class in a plain PyTorch loop."""

from copy import deepcopy

import pytest
import torch
from torch.testing import assert_close

import torchrl_options as tro
from torchrl_options.cli.main import ALGORITHMS, main

PPO = {"clip_epsilon": 0.2, "clip_value": 0.2, "normalize_advantage": True}
CHOICE = {"selector_entropy_coeff": 0.01}
PUBLIC = {
    "a2c": (tro.OptionCriticLoss, {}),
    "oc": (tro.OptionCriticLoss, {"deliberation_cost": 0.01}),
    "oc_hd": (tro.OptionCriticLoss, {"deliberation_cost": 0.01, "hellinger_coeff": 0.01}),
    "ppo": (tro.OptionCriticLoss, PPO),
    "ppoc": (tro.OptionCriticLoss, PPO | CHOICE | {"deliberation_cost": 0.01}),
    "dac": (tro.OptionCriticLoss, PPO | CHOICE | {"double_actor": True}),
    "balanced_options": (tro.BalancedOptionsLoss, {"clip_value": 0.2, "hellinger_floor": 0.55}),
    "moc": (tro.MOCLoss, PPO | CHOICE | {"termination_margin": 0.01}),
    "ioc": (tro.OptionCriticLoss, PPO | CHOICE | {"deliberation_cost": 0.01}),
    "diayn": (tro.DIAYNLoss, {}),
    "metra": (tro.METRALoss, {}),
    "ppg": (tro.PPGLoss, {}),
    "dcpg": (tro.DCPGLoss, {}),
    "aac": (tro.AACLoss, {}),
    "dvac": (tro.DVACLoss, {}),
    "daac": (tro.DAACLoss, {}),
    "idaac": (tro.IDAACLoss, {}),
    "option_daac": (tro.DAACLoss, CHOICE | {"deliberation_cost": 0.01, "hellinger_coeff": 0.01}),
    "option_idaac": (tro.IDAACLoss, CHOICE | {"deliberation_cost": 0.01, "hellinger_coeff": 0.01}),
}
LIMIT = "optimizer.max_grad_norm=0.01"  # it binds, so the grouping of parameters matters
SEEN = {}


class Spy(tro.Callback):
    def on_rollout(self, run, rollout):
        SEEN.update(before=deepcopy(run.loss), rollout=rollout.clone())
        torch.manual_seed(1)  # for the pairs that the order discriminator sees

    def on_update(self, run):
        SEEN.update(after=deepcopy(run.loss))


def users_update(algo, loss, rollout):
    single_step = algo in ("a2c", "oc", "oc_hd")
    kind, rate = (torch.optim.RMSprop, 7e-4) if single_step else (torch.optim.Adam, 3e-4)
    groups = [(group, rate) for group in loss.parameter_groups().values()]
    phases = [(loss.policy_loss, 4), (loss.value_loss, 9)]
    if isinstance(loss, tro.DiscoveryLoss):
        groups = [(list(part.parameters()), rate) for part in (loss.agent, loss.terms)]
        phases = [(loss, 4)]
    elif algo in ("ppg", "dcpg"):
        return users_phasic_update(loss, rollout)
    elif not isinstance(loss, tro.DAACLoss):
        slow = list(loss.agent.termination.parameters()) if algo == "ppoc" else []
        others = [p for p in loss.parameters() if p not in set(slow)]
        groups = [(others, rate), *[(slow, 2e-4)] * bool(slow)]
        phases = [(loss, 1 if single_step else 4)]
    optimizers = [kind(group, lr, eps=1e-5) for group, lr in groups]
    torch.manual_seed(1)
    loss.add_targets(rollout)
    for evaluate, epochs in phases:
        for _ in range(epochs):
            loss.zero_grad()
            terms = evaluate(rollout)
            sum(value for name, value in terms.items() if name.startswith("loss_")).backward()
            for optimizer, (group, _) in zip(optimizers, groups, strict=True):
                torch.nn.utils.clip_grad_norm_(group, 0.01)
                optimizer.step()
    return None


def users_phasic_update(loss, rollout):
    loss.add_targets(rollout)
    for phases, epochs in [(["policy", "value"], 4), (["auxiliary"], 6)]:
        steps = loss.begin_phase("auxiliary", rollout) if "auxiliary" in phases else rollout
        optimizer = torch.optim.Adam(loss.parameters(), 3e-4, eps=1e-5)
        for _ in range(epochs):
            loss.zero_grad()
            terms = [item for phase in phases for item in loss.phase_loss(phase, steps).items()]
            sum(value for name, value in terms if name.startswith("loss_")).backward()
            torch.nn.utils.clip_grad_norm_(loss.parameters(), 0.01)
            optimizer.step()


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_command_line_updates_as_the_public_class_does(algo, tmp_path, float64):
    settings = "env=CartPole-v1 num_envs=4 rollout_length=16 total_frames=64 eval_episodes=1"
    settings += f" algo={algo} run_dir={tmp_path} callbacks.spy._target_={__name__}.Spy"
    settings += " optimizer.lr=3e-4" * (algo in ("diayn", "metra"))
    settings += " update.auxiliary_every=1 update.auxiliary_keep=1" * (algo in ("ppg", "dcpg"))
    assert main(["train", *settings.split(), "update.minibatches=1", LIMIT]) == 0
    kind, arguments = PUBLIC[algo]
    start = SEEN["before"].state_dict()
    public = kind(deepcopy(SEEN["before"].agent), **arguments)
    public.load_state_dict(start)
    users_update(algo, public, SEEN["rollout"])
    assert type(SEEN["after"]) is kind
    assert_close(public.state_dict(), SEEN["after"].state_dict(), atol=1e-8, rtol=0)
    assert any(not value.equal(start[key]) for key, value in public.named_parameters())

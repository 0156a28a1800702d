"""Handwritten SB3 PPO and DQN policy files."""

import io
import json
import zipfile

import pytest
import torch


class Payload:
    def __reduce__(self):
        return open, ("ran", "w")


def save_ppo(path, inputs, outputs, continuous, seed=0, data=None, **tensors):
    torch.manual_seed(seed)
    sizes = {
        "mlp_extractor.policy_net.0": (inputs, 16),
        "mlp_extractor.policy_net.2": (16, 12),
        "action_net": (12, outputs),
    }
    layers = {name: torch.nn.Linear(*size) for name, size in sizes.items()}
    state = {f"{name}.{part}": item for name, layer in layers.items() for part, item in layer.state_dict().items()}
    torch.save(state | ({"log_std": torch.full((outputs,), -2.0)} if continuous else {}) | tensors, pth := io.BytesIO())
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", json.dumps({"policy_kwargs": {}, "use_sde": False, **(data or {})}))
        archive.writestr("policy.pth", pth.getvalue())
    return list(layers.values())


def save_dqn(path):
    """It changes left if a slow car is one or two cells ahead in its lane, and else keeps going."""
    state = {
        f"fc{n}.{part}": torch.zeros(shape)
        for n, size in enumerate([(100, 170), (100, 100), (5, 100)], 1)
        for part, shape in (("weight", size), ("bias", size[0]))
    }
    state["fc1.weight"][0, [42 + 21 + 11, 42 + 21 + 12]] = 1
    state["fc1.weight"][0, 126 + 10] = -2  # it is on the left already
    state["fc2.weight"][0, 0], state["fc3.weight"][3, 0], state["fc3.bias"][0] = 1, 1, 0.5
    torch.save(state, path)


@pytest.fixture(scope="session")
def policies(tmp_path_factory):
    directory = tmp_path_factory.mktemp("policies")
    with torch.random.fork_rng():
        save_ppo(directory / "lunar.zip", 8, 4, False)
        save_ppo(directory / "walker.zip", 24, 4, True, **{"action_net.bias": torch.tensor([1.0, -1, 1, -1])})
    save_dqn(directory / "dqn.pth")
    return {"lunar": directory / "lunar", "highway": directory / "dqn.pth"} | dict.fromkeys(
        ["bipedal", "bipedal-hc"], directory / "walker.zip"
    )


@pytest.fixture
def ppo():
    with torch.random.fork_rng():
        yield save_ppo


@pytest.fixture
def payload():
    return Payload()

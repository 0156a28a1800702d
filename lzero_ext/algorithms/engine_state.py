"""The data of DI-engine's own policies: their batches, and their networks and optimizers as a tree of arrays."""

from lzero_ext.engine import Policy, TreeTensor
from lzero_ext.utils.serialization import State
from lzero_ext.utils.tensors import as_arrays, as_tensors


def create_engine_batch(tensors: State) -> TreeTensor:
    """Return what `learn_mode.forward` takes as a batch that is collated already."""
    batch = TreeTensor({})  # given `tensors`, it would format each as text, which takes as long as an update
    batch.update({key: create_engine_batch(item) if isinstance(item, dict) else item for key, item in tensors.items()})
    return batch


def get_learn_state(policy: Policy) -> State:
    return {
        name: as_arrays(part)
        if name.endswith("model")
        else {str(index): as_arrays(moments) for index, moments in part["state"].items()}
        for name, part in policy.learn_mode.state_dict().items()
    }


def load_learn_state(policy: Policy, state: State) -> None:
    parts = policy.learn_mode.state_dict()
    for name, part in parts.items():
        if name.endswith("model"):
            part.update(as_tensors(state[name]))
        else:
            part["state"] = {int(index): as_tensors(moments) for index, moments in state[name].items()}
    policy.learn_mode.load_state_dict(parts)

"""A user's environment in worker processes, under each start method."""

import json

HELPER_MODULE = """
import multiprocessing, time
import gymnasium
import numpy as np

class NoisyEnv(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(30,))
        process.start()
        time.sleep(0.05)
        process.terminate()
        process.join(10)
        assert process.exitcode == -15
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), np.random.rand(), True, False, {}
"""
SCRIPT = """
import json, multiprocessing, sys
import gymnasium
import numpy as np

if __name__ == "__main__":
    from helper_module import NoisyEnv
    from lzero_ext.envs.adapter import GymnasiumEnv
    from lzero_ext.envs.vector import VectorEnv

    gymnasium.register("Inner-v0", NoisyEnv)
    gymnasium.register("Outer-v0", lambda: gymnasium.make("Inner-v0"))
    returns = {}
    for start_method, env_count in [("fork", 3), ("forkserver", 1), ("spawn", 1)]:
        multiprocessing.set_start_method(start_method, force=True)
        config = {"env_id": "Outer-v0", "collector_env_num": env_count, "manager": {"type": "subprocess"}}
        configs = GymnasiumEnv.create_collector_env_cfg(config)
        with VectorEnv(GymnasiumEnv, configs, 1, np.random.SeedSequence(0)) as envs:
            names = {type(process).__name__.lower() for process in multiprocessing.active_children()}
            assert names == {start_method + "process"}
            results = [envs.step(dict.fromkeys(envs.reset(range(env_count)), 0)) for _ in range(2)]
        returns[start_method] = [step[i].episode_return for i in range(env_count) for step in results]
    print(json.dumps(returns))
"""
PROCESS_ENV = """
import multiprocessing
import gymnasium

def send_reward(connection):
    connection.send(7.0)

def make_env():
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("spawn").Process(target=send_reward, args=(sender,))
    process.start()
    process.join()
    assert receiver.poll() and receiver.recv() == 7.0
    return gymnasium.make("FrozenLake-v1")
"""


def test_an_env_file_may_start_a_process_that_runs_its_own_function(zoo, tmp_path):
    (tmp_path / "process_env.py").write_text(PROCESS_ENV)
    status, output = zoo("check", "process_env.py")
    assert status == 0, output


def test_workers_have_their_own_generators_and_may_start_processes(python, tmp_path):
    (tmp_path / "helper_module.py").write_text(HELPER_MODULE)
    (tmp_path / "script.py").write_text(SCRIPT)
    result = python("script.py")
    assert result.returncode == 0, result.stderr
    returns = json.loads(result.stdout)
    assert len(set(returns["fork"])) == 6
    assert returns["forkserver"] == returns["spawn"] == returns["fork"][:2]

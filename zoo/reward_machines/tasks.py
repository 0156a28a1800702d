"""The built-in tasks, as task files generated from a short notation.

In "ab+d,c", a comes before b, d comes at any point, and c comes after all three.
"""

import itertools

OFFICE = ("fg", "eg", "e+f,g", "abcd")
CRAFT = ("ab", "ac", "de", "db", "a+f,e", "ab+d,c", "ac+f,b", "a+f,c", "a+f,eg", "ac+f,bh")
WATER = ("ab", "cd", "ef", "ab+cd", "cd+ef", "ab+ef", "ab+cd+ef", "abc+def")
STRICT_WATER = ("abc", "def")

OUT_AND_BACK = """\
0
[]
(0, 0, '!c', RewardControl())
(0, 1, 'c', RewardControl())
(1, 1, '!d', RewardControl())
(1, 0, 'd', ConstantRewardFunction(1000))
"""


def generate_task(
    notation: str, fatal: str = "", step_reward: str = "ConstantRewardFunction(0)", final_reward: float = 1
) -> str:
    """An unexpected event in `fatal` ends the episode. Each step advances at most one chain."""
    stages = [stage.split("+") for stage in notation.split(",")]
    states = [
        (stage, done)
        for stage, chains in enumerate(stages)
        for done in list(itertools.product(*(range(len(chain) + 1) for chain in chains)))[:-1]
    ]
    lines, end = ["0", f"[{len(states)}]"], len(states)
    for source, (stage, done) in enumerate(states):
        expected = {n: chain[done[n]] for n, chain in enumerate(stages[stage]) if done[n] < len(chain)}
        for n, event in expected.items():
            after = (stage, (*done[:n], done[n] + 1, *done[n + 1 :]))
            target = states.index(after) if after in states else sum(item <= stage for item, _ in states)
            formula = "&!".join([event, *fatal.replace(event, "")])
            reward = f"ConstantRewardFunction({final_reward})" if target == end else step_reward
            lines.append(f"({source}, {target}, '{formula}', {reward})")
        lines.append(f"({source}, {source}, '!{'&!'.join(sorted({*expected.values(), *fatal}))}', {step_reward})")
    return "\n".join(lines) + "\n"


def get_office_tasks() -> list[str]:
    return [generate_task(item, fatal="n") for item in OFFICE]


def get_craft_tasks() -> list[str]:
    return [generate_task(item) for item in CRAFT]


def get_water_tasks() -> list[str]:
    return [*map(generate_task, WATER), *(generate_task(item, fatal="abcdef") for item in STRICT_WATER)]


def get_cheetah_tasks() -> list[str]:
    return [OUT_AND_BACK, generate_task("cefga", step_reward="RewardControl()", final_reward=1000)]

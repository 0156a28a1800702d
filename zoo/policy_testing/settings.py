"""A campaign's settings. Each is declared once, and is an option of `python -m zoo fuzz`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lzero_ext.utils.config import BaseConfig, Fraction, Int, NonNegativeFloat, PositiveInt

NonNegativeInt = Annotated[Int, Field(ge=0)]
Oracle = Literal[
    "failseedbug", "searchseedbug", "mmseedbugbasic", "mmseedbugext", "mmbug", "mmseedbug2bug", "ruleseedbug",
    "perfseedbug", "perfbug",
]  # fmt: skip
GYMNASIUM_ORACLES = ("searchseedbug", "failseedbug")
# The paper's threshold and mutation budget.
DEFAULTS = {"lunar": (0.65, 25), "bipedal": (2.0, 25), "bipedal-hc": (2.0, 25), "highway": (3.6, 3)}
GYMNASIUM_DEFAULTS = (0.25, 25)


class PoolSettings(BaseConfig):
    """The settings that, with the policy, determine the pool."""

    domain: str  # a key of `DEFAULTS`, or a gymnasium environment
    seed: NonNegativeInt = 0
    """The seed of the fuzzer and the oracle."""
    mode: Literal["inc", "non-inc"] = "inc"
    """Start most walks from a state of the pool; or all from a reset."""
    coverage: Literal["raw", "abs"] = "raw"
    """Compare states by their observations; or by the policy's last hidden layer."""
    threshold: NonNegativeFloat | None = None
    """A new state must be further than this from all in the pool. Unset: 3.6 on highway, 0.65 on lunar, 2 on the
    walkers, and otherwise 0.25 standard deviations, as a root mean square over the observation."""
    mutation_budget: PositiveInt | None = None
    """A walk is shorter than this many steps. Unset: 3 on highway; else 25, or less if random episodes are shorter."""
    informed: Fraction = 0.2
    """The share of walks that follow the policy. The rest are random."""
    starts: Annotated[PositiveInt, Field(le=1_000_000)] | None = None
    """In place of fuzzing: the pool is the start states of this many seeds, from 0."""


class OracleSettings(BaseConfig):
    oracle: Oracle | None = None
    """What counts as a bug. Unset: mmseedbugbasic on the four domains, and otherwise searchseedbug."""
    variants: Annotated[PositiveInt, Field(le=100_000)] = 500
    """Attempts at an easier or a harder variant of each state, or at actions that avoid its failure."""
    runs: Annotated[PositiveInt, Field(le=1_000)] = 30
    """Seeds over which mmbug and perfbug compare."""


class Settings(OracleSettings, PoolSettings):
    trials: NonNegativeInt | None = None
    """The total number of walks for the pool. With it, equal seeds give equal reports."""
    seconds: NonNegativeFloat | None = None
    """The time limit of this command. With no other budget, it is 300."""
    workers: Annotated[PositiveInt, Field(le=256)] | None = None
    """The number of worker processes. Unset, there is one for each core."""

    @model_validator(mode="after")
    def _check_oracle_domain(self) -> Self:
        if self.domain not in DEFAULTS:
            if self.oracle not in (None, *GYMNASIUM_ORACLES):
                raise ValueError(f"{self.oracle} needs one of the domains {', '.join(DEFAULTS)}: try searchseedbug")
            if self.coverage == "abs":
                raise ValueError(f"--coverage abs needs one of the domains {', '.join(DEFAULTS)}")
        elif str(self.oracle).startswith("perf") and self.domain != "highway":
            raise ValueError(f"{self.oracle} searches every action, which only highway allows: try mmseedbugbasic")
        return self

    def with_defaults(self) -> Self:
        """Return a copy with the defaults that depend on other settings."""
        threshold, mutation_budget = DEFAULTS.get(self.domain, GYMNASIUM_DEFAULTS)
        oracle = "mmseedbugbasic" if self.domain in DEFAULTS else "searchseedbug"
        unset: dict[str, object] = {"threshold": threshold, "mutation_budget": mutation_budget, "oracle": oracle}
        unset |= {"seconds": 300.0} if self.trials is None and self.starts is None else {}
        return self.model_copy(update={name: value for name, value in unset.items() if getattr(self, name) is None})

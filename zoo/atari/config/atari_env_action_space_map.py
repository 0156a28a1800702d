"""Each game's number of actions, by its id. LightZero's configs import this."""

from collections.abc import Iterator, Mapping

from zoo.atari.games import get_rom_names, make_emulator


class _ActionCounts(Mapping[str, int]):
    """It asks the emulator."""

    def __getitem__(self, env_id: str) -> int:
        if env_id not in get_rom_names():
            raise KeyError(env_id)
        return len(make_emulator(env_id).get_wrapper_attr("get_action_meanings")())

    def __iter__(self) -> Iterator[str]:
        return iter(get_rom_names())

    def __len__(self) -> int:
        return len(get_rom_names())


atari_env_action_space_map = _ActionCounts()

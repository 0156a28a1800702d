"""One oracle's results on a campaign's pool. A bug is named by its state: 12, or 12.1 for its second bug."""

import collections
import json
from collections.abc import Iterator
from pathlib import Path

from lzero_ext.utils.serialization import wrap_load_errors, write_atomic
from zoo.policy_testing.jsonl_log import FORMAT_VERSION, JsonlLog, Record
from zoo.policy_testing.states import Outcome


class OracleResults:
    def __init__(self, directory: Path, oracle: str) -> None:
        self.directory, self.oracle, self.log = directory, oracle, JsonlLog(directory / f"{oracle}.jsonl")
        self.report_path = directory / f"{oracle}.html"
        self.counts: dict[int, int] = {}  # the number of bugs of each tested state
        self.summary: Record = {}
        self._outcome_counts, self._bug_count, self._false_positive_count = collections.Counter[str](), 0, 0
        self._seconds_before = self.seconds_now = 0.0

    @property
    def progress_text(self) -> str:
        failure_count = self._outcome_counts[Outcome.FAILED]
        return f"{len(self.counts):,} examined | {failure_count:,} failures | {self._bug_count:,} bugs"

    def resume(self) -> None:
        with wrap_load_errors(self.log.path):
            for record in self.log.read_records():
                self._update_counts(record)
                self._seconds_before = float(record["seconds"])

    def add(self, record: Record) -> None:
        self.log.append({**record, "seconds": round(self._seconds_before + self.seconds_now, 2)})
        self._update_counts(record)

    def read_bugs(self) -> Iterator[tuple[str, Record]]:
        """Yield the name and record of each bug from the log, in order of discovery."""
        for record in self.log.read_records():
            for n, bug in enumerate(record["bugs"]):
                yield f"{record['index']}.{n}".removesuffix(".0"), bug

    def write_summary(self, pool_size: int, trials: int) -> None:
        settings = self.log.settings
        self.summary = {
            "format_version": FORMAT_VERSION,
            "settings": settings,
            "pool_size": pool_size,
            "trials": trials,
            "seconds": round(self._seconds_before + self.seconds_now, 2),
            "examined": len(self.counts),
            "failures": self._outcome_counts[Outcome.FAILED],
            "time_outs": self._outcome_counts[Outcome.TIMED_OUT],
            "bugs": self._bug_count,
            "confirmed": self._bug_count - self._false_positive_count if settings["domain"] == "highway" else None,
            "counts": [self.counts.get(index) for index in range(pool_size)],
        }
        write_atomic(self.directory / f"{self.oracle}.json", (json.dumps(self.summary) + "\n").encode())

    def _update_counts(self, record: Record) -> None:
        self.counts[int(record["index"])] = len(record["bugs"])
        self._outcome_counts[record["ending"]] += 1
        self._bug_count += len(record["bugs"])
        self._false_positive_count += sum(bug.get("confirmed") is False for bug in record["bugs"])

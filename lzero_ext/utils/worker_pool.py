"""A pool of `Worker` processes, which are started on demand."""

from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import wait
from typing import Any, Self

from lzero_ext.utils.processes import Worker, get_start_method, get_usable_core_count


class WorkerPool:
    def __init__(self, factory: Callable[[], object], size: int | None, name: str) -> None:
        """A job is a method of the object that `factory` creates in each worker. `size` defaults to the core count."""
        self._factory, self._name, self.size = factory, name, size or get_usable_core_count()
        self._idle: list[Worker] = []
        self._busy: dict[Worker, Any] = {}  # the tag of each busy worker's job

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in (*self._idle, *self._busy):
            worker.kill()

    @property
    def busy_count(self) -> int:
        return len(self._busy)

    def submit(self, tag: Any, job: str, *arguments: Any) -> None:
        """Start `job` on an idle worker. `busy_count` must be below `size`."""
        worker = self._idle.pop() if self._idle else Worker(self._factory, None, self._name, get_start_method())
        self._busy[worker] = tag
        worker.submit(job, arguments)

    def get_results(self, timeout: float | None) -> Iterator[tuple[Any, Any]]:
        """Yield the tag and result of each finished job, waiting up to `timeout` seconds for the first."""
        for worker in wait(list(self._busy), timeout) if self._busy else ():  # type: ignore[arg-type]
            assert isinstance(worker, Worker)
            result = worker.get_result()
            self._idle.append(worker)
            yield self._busy.pop(worker), result

    def map_unordered(self, job: str, arguments: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        """Run `job` on each of `arguments`, and yield its index and result as soon as it has finished."""
        for index, argument in enumerate(arguments):
            if self.busy_count == self.size:
                yield from self.get_results(None)
            self.submit(index, job, argument)
        while self.busy_count:
            yield from self.get_results(None)

    def map(self, job: str, arguments: Iterable[Any]) -> list[Any]:
        results = dict(self.map_unordered(job, arguments))
        return [results[index] for index in range(len(results))]

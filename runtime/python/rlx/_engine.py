"""Requests to an engine, which the calling threads step."""

import itertools
import os
from collections.abc import Iterator, Sequence
from ctypes import POINTER, c_size_t, c_void_p, sizeof

from rlx import _api
from rlx._api import Handle, library


class Engine:
    """One per process: a forked child cannot use its parent's."""

    def __init__(self, model: Handle, options: _api.EngineOptions) -> None:
        self.model, self._options = model, options
        options.size = sizeof(options)
        self._handles: dict[int, Handle] = {}
        statistics = self.get_statistics()
        options.length, options.sequences = statistics.length, statistics.sequences

    def get_handle(self) -> Handle:
        process_id = os.getpid()
        if process_id not in self._handles:
            create, free = library.rlx_engine_create, library.rlx_engine_free
            self._handles = {process_id: Handle(create, free, self.model, self._options)}
        return self._handles[process_id]

    def get_statistics(self) -> _api.EngineStatistics:
        statistics = _api.EngineStatistics(sizeof(_api.EngineStatistics))
        library.rlx_engine_get_statistics(self.get_handle(), statistics)
        return statistics


class Batch:
    """Iterates over (request index, event). An event is valid until the next is requested."""

    def __init__(self, engine: Engine, requests: Sequence[_api.Request]) -> None:
        self._engine = engine.get_handle()
        # Enough to refill every slot, and few enough to poll after each step.
        self._max_active_count = 2 * engine.get_statistics().sequences
        self._unsubmitted = enumerate(requests)
        self._active: dict[int, Handle] = {}

    def cancel(self, index: int) -> None:
        self._active.pop(index, None)

    def __iter__(self) -> Iterator[tuple[int, _api.Event]]:
        events, count = POINTER(_api.Event)(), c_size_t()
        try:
            while self._submit_requests():
                pointers = [handle._as_parameter_ for handle in self._active.values()]
                # Without a timeout, Python could not handle Ctrl-C between steps.
                library.rlx_generation_wait(
                    (c_void_p * len(pointers))(*pointers), len(pointers), 0.01
                )
                for index, handle in list(self._active.items()):
                    library.rlx_generation_read(handle, events, count)
                    for event in events[: count.value]:
                        if index in self._active:
                            yield index, event
                        if event.kind in (_api.EVENT_LAST_TOKEN, _api.EVENT_STOP_TOKEN):
                            self.cancel(index)
        finally:
            self._active.clear()

    def _submit_requests(self) -> bool:
        """Returns whether any request is active."""
        free_count = self._max_active_count - len(self._active)
        for index, request in itertools.islice(self._unsubmitted, free_count):
            request.size = sizeof(request)
            # Only now, since the engine frees a filter and nothing else would.
            if request.grammar:
                library.rlx_grammar_create_filter(request.grammar, request.filter)
            self._active[index] = Handle(
                library.rlx_engine_submit, library.rlx_generation_free, self._engine, request, 1
            )
        return bool(self._active)

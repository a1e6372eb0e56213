import os
import threading
from collections.abc import Mapping
from ctypes import c_int64
from typing import Any

import numpy as np
import numpy.typing as npt

from rlx import _api
from rlx._api import Error, Handle, String, library
from rlx._model import _open_model

Tensors = Mapping[str, npt.ArrayLike]


def _get_type_name(dtype: np.dtype[Any]) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def _get_dtype(name: str) -> np.dtype[Any]:
    if name == "bf16":
        raise Error("NumPy has no bf16; cast the graph's output to f32")
    return np.dtype(name if name == "bool" else f"{name[0]}{int(name[1:]) // 8}")


class Graph:
    """A general graph's artifact on a device. Concurrent calls are serialised."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        variant: str = "",
        threads: int = 0,
    ) -> None:
        """Runs the artifact's machine code."""
        artifact, model = _open_model(path, device, variant, threads)
        info = library.rlx_artifact_describe(artifact).contents
        self._outputs = info.outputs[: info.output_count]
        self._runner = Handle(library.rlx_runner_create, library.rlx_runner_free, model, None)
        self._input_names = [str(tensor.name) for tensor in info.inputs[: info.input_count]]
        self._lock = threading.Lock()
        self._process_id = os.getpid()

    @property
    def times_prepared(self) -> int:
        """How many times the values that depend only on params were computed."""
        with self._get_lock():
            return int(library.rlx_runner_times_prepared(self._runner))

    def run(self, tensors: Tensors) -> dict[str, npt.NDArray[Any]]:
        """Returns the outputs of a forward pass. It needs every input; params keep their values."""
        if missing := [name for name in self._input_names if name not in tensors]:
            names = ", ".join(map(repr, missing))
            raise Error(f"no value was given for {names}; pass every input to each run")
        with self._get_lock():
            for name, value in tensors.items():
                self._set_tensor(name, np.asarray(value))
            library.rlx_runner_run(self._runner)
            return {str(tensor.name): self._read_output(tensor) for tensor in self._outputs}

    def _get_lock(self) -> threading.Lock:
        if self._process_id != os.getpid():
            if self._lock.locked():
                raise Error("another thread was running the graph at the fork; load it again")
            self._process_id = os.getpid()
        return self._lock

    def _set_tensor(self, name: str, array: npt.NDArray[Any]) -> None:
        array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        tensor = _api.Tensor(
            String.from_text(name),
            String.from_text(_get_type_name(array.dtype)),
            (c_int64 * array.ndim)(*array.shape),
            array.ndim,
            array.nbytes,
        )
        library.rlx_runner_set(self._runner, tensor, array.ctypes.data)

    def _read_output(self, tensor: _api.Tensor) -> npt.NDArray[Any]:
        array = np.empty(tensor.shape[: tensor.rank], _get_dtype(str(tensor.type)))
        library.rlx_runner_read(self._runner, tensor.name, array.ctypes.data, array.nbytes)
        return array

"""A loaded model."""

import copy
import functools
import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from subito import _core, _dtypes, _environment, errors
from subito._binding import IOBinding
from subito._options import Cancellation, RunOptions, SessionOptions
from subito._value import OrtValue

ProviderOptions = Mapping[str, object]
Providers = Sequence[str | tuple[str, ProviderOptions]]


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the model declares it. An axis is a size, a name or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model that is ready to run. Any number of threads may run it at once.

    `providers` is a list of preferences, each a name or a name and its options. Without one, the
    session takes the GPU if one is usable, else the CPU; `get_providers` tells which.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
        **ignored: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        # A copy or a pickle loads the model again, perhaps from another working directory.
        self._source = _absolute(self._model_path) if self._model_path else path_or_bytes
        self._sess_options = copy.deepcopy(sess_options) or SessionOptions()
        wanted = _normalize(providers, provider_options)
        self._load(wanted or self._sess_options._chosen_providers())
        self._sess_options._loading = Cancellation()

    def _load(self, wanted: list[tuple[str, dict[str, str]]]) -> None:
        options = self._sess_options
        self._sess = _core.Session(
            self._source,
            wanted,
            options,
            _environment.seed,
            _environment.threshold(options.log_severity_level),
            functools.partial(_environment.log, options.log_severity_level),
        )
        self._wanted = wanted
        self._provider_options = dict(self._sess.providers())
        self._providers = list(self._provider_options)
        self._inputs_meta = [_node_arg(*info) for info in self._sess.inputs()]
        self._outputs_meta = [_node_arg(*info) for info in self._sess.outputs()]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Computes the named outputs, or all of them, as NumPy arrays.

        If an input is another library's GPU tensor, the outputs stay on the GPU as `OrtValue`s,
        which that library's `from_dlpack` takes without a copy.
        """
        feed = input_feed if type(input_feed) is dict else dict(input_feed)
        return self._sess.run(output_names, feed, run_options, False)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return self._sess.run(output_names, dict(input_dict_ort_values), run_options, True)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        callback: Callable[[list[Any], Any, str], None],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error_text)`."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs = self._sess.run(output_names, feed, run_options, False)
            except Exception as error:
                callback([], user_data, str(error))
            else:
                callback(outputs, user_data, "")

        threading.Thread(target=work).start()

    def tune(self, inputs: Mapping[str, object]) -> None:
        """Finds the fastest GPU kernels for these inputs now, and keeps the choices on disk.

        A tuple is a shape, and stands for made-up values, as does an input that is left out.
        Anything else is a value, as for `run`. On the CPU there is nothing to choose.
        """
        self._sess.tune(*_values_and_shapes(inputs))

    def explain(self, inputs: Mapping[str, object] | None = None) -> dict[str, Any]:
        """What runs where and why, as `subito explain --json` gives it.

        With `inputs`, which are as for `tune`, it runs that request and tells what it did.
        Without, it tells what is known before any request.
        """
        if inputs is None:
            text = self._sess.explain()
        else:
            text = self._sess.explain_request(*_values_and_shapes(inputs))
        explanation: dict[str, Any] = json.loads(text)
        return explanation

    def trim(self) -> None:
        """Gives back the working memory of every thread that is not inside `run`."""
        self._sess.trim()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self._sess:
            raise errors.InvalidArgument("the binding was made for another session or provider")
        iobinding._binding.run(run_options)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(*info) for info in self._sess.overridable_inputs()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._sess.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The first one runs the model."""
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
    ) -> None:
        """Loads the model again. If that fails, the session stays as it was."""
        self._load(_normalize(providers, provider_options))

    def disable_fallback(self) -> None:
        """Has no effect: a run that fails on the GPU is never tried again on the CPU."""

    def enable_fallback(self) -> None:
        """Has no effect: a run that fails on the GPU is never tried again on the CPU."""

    def end_profiling(self) -> str:
        """Writes the profile and returns the file's name, which is empty if there is none."""
        return self._sess.end_profiling()

    def get_profiling_start_time_ns(self) -> int:
        return self._sess.profiling_start_time_ns()

    def counters(self) -> dict[str, int]:
        """Running totals by name, such as "kernels_compiled"."""
        return self._sess.counters()

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_sess"}
        # A stream's address means nothing in another process.
        state["_wanted"] = [
            (name, {key: value for key, value in options.items() if "compute_stream" not in key})
            for name, options in self._wanted
        ]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._sess_options = copy.copy(self._sess_options)
        self._sess_options.optimized_model_filepath = ""  # The original has written it.
        self._load(self._wanted)


def _absolute(path: str) -> str:
    """Unlike `os.path.abspath`, this leaves `..` alone, which matters behind a symbolic link."""
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _values_and_shapes(
    inputs: Mapping[str, object],
) -> tuple[dict[str, object], dict[str, tuple[int, ...]]]:
    shapes = {name: it for name, it in inputs.items() if isinstance(it, tuple)}
    return {name: it for name, it in inputs.items() if name not in shapes}, shapes


def _node_arg(
    name: str,
    dtype: int,
    shape: list[int | str | None] | None,
    is_sequence: bool,
    is_optional: bool,
    key_dtype: int,
) -> NodeArg:
    type_name = _dtypes.type_name(dtype, key_dtype)
    if is_sequence:
        type_name = f"seq({type_name})"
    if is_optional:
        type_name = f"optional({type_name})"
    return NodeArg(name, type_name, [] if shape is None or is_sequence else shape)


def _normalize(
    providers: Providers | None, provider_options: Sequence[ProviderOptions] | None
) -> list[tuple[str, dict[str, str]]]:
    """Brings the three ways to write providers to one: names with options that are strings."""
    if not providers:
        return []
    if isinstance(providers, str):
        raise ValueError(f'`providers` must be a list, such as ["{providers}"]')
    if provider_options:
        if isinstance(provider_options, Mapping) or len(provider_options) != len(providers):
            raise ValueError("`provider_options` must be a list with a dict for each provider")
        pairs: list[object] = list(zip(providers, provider_options, strict=True))
    else:
        pairs = [(entry, {}) if isinstance(entry, str) else entry for entry in providers]
    normalized = []
    for pair in pairs:
        match pair:
            case (str(name), Mapping() as options):
                normalized.append((name, {str(k): _text(v) for k, v in options.items()}))
            case _:
                raise ValueError(f"a provider is a name or a (name, dict) pair, not {pair!r}")
    return normalized


def _text(option: object) -> str:
    return str(int(option) if isinstance(option, bool) else option)

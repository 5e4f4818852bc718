"""Times Subito on the GPU and prints a JSON line for each result.

Run `workloads.py MODEL_DIR` first. Sessions have default options, apart from the precision, and
each time stands beside the error of that very result. A model gets a process of its own, and each
precision an empty cache.
"""

import argparse
import functools
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import subito
from cases import CASES, DECODED_LENGTH, DECODER, MODELS, PRECISIONS, Array, prompt
from reference import Reference, open_on_cpu, quiet_options, relative_error
from timing import ResidentRequest, emit, milliseconds, rested, warm

#: In the order in which they run: those that need an untuned cache come first.
PARTS = ("start", "background", "known", "new", "speech", "decode")
#: The tuned and the untuned session are timed in turns.
TURNS = 3
BACKGROUND_LIMIT_SECONDS = 60

Results = Iterator[dict[str, object]]


def option_for(precision: str) -> str:
    return "fp32" if precision == "tf32" else precision


def open_session(
    model: Path, precision: str, cache: Path, **options: str
) -> subito.InferenceSession:
    os.environ["SUBITO_CACHE_DIR"] = str(cache)
    options["precision"] = option_for(precision)
    return subito.InferenceSession(model, providers=[("CUDAExecutionProvider", options)])


def total(session: subito.InferenceSession, *counters: str) -> int:
    counts = session.counters()
    return sum(counts[name] for name in counters)


@functools.cache
def short_speech_on_cpu(model: Path) -> tuple[float, list[Array]]:
    """ONNX Runtime's median time, with its default options, and its answers."""
    case = CASES[model.stem]
    session = open_on_cpu(model)
    session.run(None, {"x": case.make_input(1, 2 * case.short_sizes[0])})
    return time_host_requests(session, model.stem)


def time_host_requests(session: subito.InferenceSession, name: str) -> tuple[float, list[Array]]:
    times, answers = [], []
    for size in CASES[name].short_sizes:
        feed = {"x": CASES[name].make_input(1, size)}
        times.append(milliseconds(lambda it: answers.extend(session.run(None, it)), feed))
    return statistics.median(times), answers


class Benchmark:
    """One of the seven models in one precision. Each part is a method."""

    def __init__(self, model: Path, precision: str, cache: Path) -> None:
        self.model, self.precision, self.cache = model, precision, cache
        self.case = CASES[model.stem]
        self.first_point = self.case.points[0]
        self.reference = Reference(model)

    def start(self) -> Results:
        """From the start of a process to its first result, with an empty cache and again."""
        with tempfile.TemporaryDirectory() as folder:
            x, y, cache = (Path(folder, name) for name in ("x.npy", "y.npy", "cache"))
            np.save(x, self.case.make_input(*self.first_point))
            script = Path(__file__).with_name("first_result.py")
            command = [sys.executable, script, self.model, option_for(self.precision), x, y]
            environment = os.environ | {"SUBITO_CACHE_DIR": str(cache)}
            seconds, errors = [], []
            for _ in range(2):
                started = time.monotonic()
                seconds.append(float(subprocess.check_output(command, env=environment)) - started)
                errors.append(self.reference.error(self.first_point, np.load(y)))
            # It has only what a load compiles, which the other parts need not wait for again.
            shutil.copytree(cache, self.cache, dirs_exist_ok=True)
        yield {"cold_s": seconds[0], "warm_s": seconds[1], "error": max(errors)}

    def background(self) -> Results:
        """Requests back to back, until the tuner has finished and its choices are in use."""
        with tempfile.TemporaryDirectory() as cache:
            shutil.copytree(self.cache, cache, dirs_exist_ok=True)
            session = open_session(self.model, self.precision, Path(cache))
            request = ResidentRequest(subito, session, self.case.make_input(*self.first_point))
            request()
            started, times = time.monotonic(), []
            while (seconds := time.monotonic() - started) < BACKGROUND_LIMIT_SECONDS:
                if total(session, "shapes_tuned", "tuning_failures") > 0:
                    break
                times.append(milliseconds(request))
            times += [milliseconds(request) for _ in range(4)]  # These make the change.
            yield {
                "point": self.first_point,
                "finished": total(session, "shapes_tuned") > 0,
                "tune_s": seconds,
                "tuned": warm(request),
                "requests": len(times),
                "p99": float(np.percentile(times, 99)),
                "worst": max(times),
                "error": self.reference.error(self.first_point, request.take_result()),
            }

    def known(self) -> Results:
        """The points ascend, so the memory that the session holds is the latest one's."""
        session = open_session(self.model, self.precision, self.cache)
        untuned = open_session(self.model, self.precision, self.cache, deterministic="1")
        for point in self.case.points:
            x = self.case.make_input(*point)
            request, generic = (ResidentRequest(subito, it, x) for it in (session, untuned))
            request()
            figures = {"tune_s": milliseconds(session.tune, {"x": x}) / 1e3}
            turns = [(rested(generic), rested(request)) for _ in range(TURNS)]
            figures["untuned"], figures["tuned"] = map(statistics.median, zip(*turns, strict=True))
            answers = [generic.take_result()]
            figures["device_bytes"] = total(session, "device_bytes") + x.nbytes
            answers.append(request.take_result())
            if point[0] == 1:
                figures["host_arrays"] = warm(functools.partial(session.run, None, {"x": x}))
                answers += session.run(None, {"x": x})
                figures["host_bytes"] = x.nbytes + answers[-1].nbytes
            yield {
                "point": point,
                **figures,
                "error": max(self.reference.error(point, y) for y in answers),
                "readbacks": total(session, "readbacks", "host_nodes"),
                "rejected": total(session, "candidates_rejected"),
                **self.reference.costs(point, self.precision),
            }

    @functools.cached_property
    def serving(self) -> subito.InferenceSession:
        """A session that has had one request, as the peer has before its new shapes."""
        session = open_session(self.model, self.precision, self.cache)
        session.run(None, {"x": self.case.make_input(*self.first_point)})
        return session

    def new(self) -> Results:
        if not self.case.new_sizes:
            return
        session = self.serving
        compiled = total(session, "kernels_compiled", "variants_built")
        requests = {
            size: ResidentRequest(subito, session, self.case.make_input(1, size))
            for size in self.case.new_sizes
        }
        times, answers = {}, {}
        for size, request in requests.items():
            times[size] = milliseconds(request)
            answers[size] = request.take_result()
        compiled = total(session, "kernels_compiled", "variants_built") - compiled
        probes, errors = [], []
        for size in self.case.probed_sizes:
            session.tune({"x": self.case.make_input(1, size)})
            probes.append({"size": size, "new": times[size], "tuned": warm(requests[size], 24)})
            for y in (answers[size], requests[size].take_result()):
                errors.append(self.reference.error((1, size), y))
        yield {
            "new_shape": statistics.median(times.values()),
            "worst": max(times.values()),
            "probes": probes,
            "error": max(errors),
            "compiled": compiled,
        }

    def speech(self) -> Results:
        if not self.case.short_sizes:
            return
        median, answers = time_host_requests(self.serving, self.model.stem)
        cpu_median, expected = short_speech_on_cpu(self.model)
        error = max(map(relative_error, answers, expected))
        yield {"new_shape": median, "ort_cpu": cpu_median, "error": error}


class DecoderBenchmark:
    """Greedy decoding. Only each token comes to the host."""

    def __init__(self, model: Path, precision: str, cache: Path) -> None:
        self.model, self.precision, self.cache = model, precision, cache

    def decode(self) -> Results:
        session = open_session(self.model, self.precision, self.cache)
        self._generate(session, prompt(4), 4)
        compiled = total(session, "kernels_compiled", "variants_built")
        times, text, logits = self._generate(session, prompt(), DECODED_LENGTH)
        again, _, _ = self._generate(session, prompt(), DECODED_LENGTH)
        # Near ties may send two runtimes different ways, so the reference reads our text.
        reference = open_on_cpu(self.model, quiet_options())
        (expected,) = reference.run(["logits"], {"x": text, **self._empty_cache(session)})
        yield {
            "token": statistics.median(times[1:]),
            "worst": max(times[1:]),
            "seen_token": statistics.median(again[1:]),
            "error": relative_error(logits, expected),
            "compiled": total(session, "kernels_compiled", "variants_built") - compiled,
        }

    @staticmethod
    def _empty_cache(session: subito.InferenceSession) -> dict[str, Array]:
        return {
            it.name: np.zeros((1, it.shape[1], 0, it.shape[3]), np.float32)
            for it in session.get_inputs()[1:]
        }

    def _generate(
        self, session: subito.InferenceSession, text: Array, steps: int
    ) -> tuple[list[float], Array, Array]:
        """Each step's time, all the tokens that the model has read, and its last logits."""
        feed = {"x": text, **self._empty_cache(session)}
        values = [subito.OrtValue.ortvalue_from_numpy(it, "cuda") for it in feed.values()]
        binding = session.io_binding()
        for output in session.get_outputs():
            binding.bind_output(output.name, "cuda")
        times, tokens = [], []
        for _ in range(steps):
            started = time.perf_counter()
            for name, value in zip(feed, values, strict=True):
                binding.bind_ortvalue_input(name, value)
            session.run_with_iobinding(binding)
            token, logits, *present = binding.get_outputs()
            values = [token, *present]
            tokens.append(token.numpy())
            times.append((time.perf_counter() - started) * 1e3)
        return times, np.concatenate([text, *tokens[:-1]], 1), logits.numpy()


def measure(name: str, args: argparse.Namespace) -> None:
    kind = DecoderBenchmark if name == DECODER else Benchmark
    parts = [part for part in PARTS if part in args.parts and hasattr(kind, part)]
    failed = False
    for precision in args.precisions:
        with tempfile.TemporaryDirectory() as empty:
            benchmark = kind(args.folder / f"{name}.onnx", precision, args.cache or Path(empty))
            for part in parts:
                try:
                    for figures in getattr(benchmark, part)():
                        emit(part, name, precision, **figures, empty_cache=not args.cache)
                except Exception:
                    traceback.print_exc()
                    failed = True
    sys.exit(failed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(CASES), help=", ".join(MODELS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["known", "new", "decode"])
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--cache", type=Path, help="one to keep; tuning times then do not count")
    parser.add_argument("--timeout", type=float, default=180, help="seconds for each model")
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    if args.cache:
        args.cache.mkdir(parents=True, exist_ok=True)

    failed = []
    for name in args.names:
        child = multiprocessing.get_context("fork").Process(target=measure, args=(name, args))
        started = time.monotonic()
        child.start()
        child.join(args.timeout)
        child.kill()
        child.join()
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
        if child.exitcode != 0:
            failed.append(f"{name} (status {child.exitcode})")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

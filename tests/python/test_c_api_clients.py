"""What whole clients ask of the C API. A test that takes `either` holds for ONNX Runtime too."""

import ctypes
import shutil
import threading
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import custom_library
from c_api import Api
from models import make_model
from one_node import assert_same, normal
from programs import EXAMPLE
from test_ml import map_model, zip_model
from test_session_options import OTHER, X, product

MAP, GPU, PREFER_CPU, PREFER_GPU = 3, 1, 1, 3


class Client(Api):
    def __init__(self, *library):
        super().__init__(24, *library)
        self.env = self.make("CreateEnv", 3, b"test")
        self.allocator = self.make("GetAllocatorWithDefaultOptions")

    def do(self, slot, *arguments):
        status = self.call(slot, *arguments)
        assert not status, ctypes.string_at(self.call("GetErrorMessage", status))

    def options(self):
        return self.make("CreateSessionOptions")

    def session(self, model, options=None):
        data = model.SerializeToString()
        return self.make("CreateSessionFromArray", self.env, data, len(data), options)

    def value(self, array):
        shape = (c_int64 * array.ndim)(*array.shape)
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        made = self.make("CreateTensorAsOrtValue", self.allocator, shape, array.ndim, dtype)
        ctypes.memmove(self.make("GetTensorMutableData", made), array.ctypes.data, array.nbytes)
        return made

    def view(self, array):
        shape = (c_int64 * array.ndim)(*array.shape)
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        memory, data = self.make("CreateCpuMemoryInfo", 0, 0), c_void_p(array.ctypes.data)
        return self.make(
            "CreateTensorWithDataAsOrtValue", memory, data, array.nbytes, shape, array.ndim, dtype
        )

    def array(self, value, dtype=np.float32):
        data = self.make("GetTensorMutableData", value)
        return np.frombuffer(
            ctypes.string_at(data, self.make("GetTensorSizeInBytes", value)), dtype
        )

    def run(self, session, x):
        names = [(c_char_p * 1)(name) for name in (b"x", b"y")]
        return self.make("Run", session, None, names[0], (c_void_p * 1)(x), 1, names[1], 1)

    def devices(self):
        devices = POINTER(c_void_p)()
        count = self.make("GetEpDevices", self.env, byref(devices))
        return {ctypes.string_at(self.call("EpDevice_EpName", it)): it for it in devices[:count]}

    def memory_of_input(self, session):
        memory = (c_void_p * 1)()
        self.do("SessionGetMemoryInfoForInputs", session, memory, 1)
        return ctypes.string_at(self.make("MemoryInfoGetName", memory[0]))


@pytest.fixture(scope="module")
def ours():
    return Client()


@pytest.fixture(scope="module", params=["subito", "onnxruntime"])
def either(request, ours):
    package = Path(onnxruntime.__file__).parent
    return (
        ours if request.param == "subito" else Client(next(package.glob("capi/libonnxruntime.so*")))
    )


def test_a_sequence_of_maps_is_read(either):
    session = either.session(zip_model(TensorProto.INT64, classlabels_int64s=[5, -1, 2]))
    sequence = either.make(
        "CastTypeInfoToSequenceTypeInfo", either.make("SessionGetOutputTypeInfo", session, 0)
    )
    each = either.make("CastTypeInfoToMapTypeInfo", either.make("GetSequenceElementType", sequence))
    assert either.make("GetMapKeyType", each) == TensorProto.INT64
    element = either.make("CastTypeInfoToTensorInfo", either.make("GetMapValueType", each))
    assert either.make("GetTensorElementType", element) == TensorProto.FLOAT
    maps = either.run(session, either.value(np.float32([[1, 2, 3], [4, 5, 6]])))
    assert either.make("GetValueCount", maps) == 2
    last = either.make("GetValue", maps, 1, either.allocator)
    assert either.make("GetValueType", last) == MAP
    keys, values = (either.make("GetValue", last, part, either.allocator) for part in (0, 1))
    assert either.array(keys, np.int64).tolist() == [-1, 2, 5]
    assert either.array(values).tolist() == [5, 6, 4]


def test_a_map_is_made(either):
    model = map_model(
        "DictVectorizer", TensorProto.INT64, TensorProto.FLOAT, int64_vocabulary=[1, 2, 3]
    )
    parts = (c_void_p * 2)(either.value(np.int64([3, 1])), either.value(np.float32([7, 8])))
    given = either.make("CreateValue", parts, 2, MAP)
    assert either.array(either.run(either.session(model), given)).tolist() == [8, 0, 7]


def test_a_library_of_custom_operators(either, tmp_path):
    library = shutil.copy(custom_library.build(tmp_path), tmp_path / "own.so")
    options = either.options()
    either.do("RegisterCustomOpsLibrary_V2", options, bytes(library))
    node = helper.make_node("Stretch", ["x"], ["y"], domain=custom_library.DOMAIN, factor=2.0)
    session = either.session(
        make_model(node, {"x": np.float32([0])}, {"y": np.float32([0])}), options
    )
    names = [(c_char_p * 1)(name) for name in (b"x", b"y")]
    bad = (c_void_p * 1)(either.value(np.float32([-1])))
    code, message = either.error(
        "Run", session, None, names[0], bad, 1, names[1], 1, (c_void_p * 1)()
    )
    assert code == 1 and "a number is negative" in message
    assert either.array(either.run(session, either.value(np.float32([4])))) == 8


def test_initializers_sizes_and_the_saved_model(either, tmp_path):
    options = either.options()
    either.do("AddInitializer", options, b"w", either.view(OTHER))
    either.do("AddFreeDimensionOverrideByName", options, b"rows", 3)
    either.do("SetOptimizedModelFilePath", options, bytes(tmp_path / "saved.onnx"))
    session = either.session(product(), options)
    assert_same(either.array(either.run(session, either.value(X))), (X @ OTHER).ravel(), 1e-4, 1e-4)
    assert (
        onnx.load(tmp_path / "saved.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value
        == 3
    )


def test_a_load_is_cancelled(either):
    options = either.options()
    either.do("SessionOptionsSetLoadCancellationFlag", options, 1)
    assert (
        either.error("CreateSession", either.env, bytes(EXAMPLE), options, byref(c_void_p()))[0]
        == 12
    )


def test_the_client_starts_and_joins_the_threads(either):
    threads, joined = [], []

    @CFUNCTYPE(c_void_p, c_void_p, CFUNCTYPE(None, c_void_p), c_void_p)
    def create(given, work, parameter):
        threads.append((given, threading.Thread(target=work, args=[parameter])))
        threads[-1][1].start()
        return len(threads)

    @CFUNCTYPE(None, c_void_p)
    def join(handle):
        threads[handle - 1][1].join()
        joined.append(handle)

    options = either.options()
    either.do("SetIntraOpNumThreads", options, 3)
    either.do("SessionOptionsSetCustomCreateThreadFn", options, create)
    either.do("SessionOptionsSetCustomJoinThreadFn", options, join)
    either.do("SessionOptionsSetCustomThreadCreationOptions", options, 77)
    session = either.session(product(), options)
    either.run(session, either.value(normal(4096, 64)))
    either.call("ReleaseSession", session)
    assert [given for given, _ in threads] == [77, 77] and sorted(joined) == [1, 2]


def test_the_cpu_is_listed_and_chosen(either):
    cpu = either.devices()[b"CPUExecutionProvider"]
    assert list(either.devices()) == [b"CPUExecutionProvider"]
    assert not either.call("HardwareDevice_Type", either.call("EpDevice_Device", cpu))
    by_device, by_policy = either.options(), either.options()
    either.do(
        "SessionOptionsAppendExecutionProvider_V2",
        by_device,
        either.env,
        (c_void_p * 1)(cpu),
        1,
        None,
        None,
        0,
    )
    either.do("SessionOptionsSetEpSelectionPolicy", by_policy, PREFER_CPU)
    for options in (by_device, by_policy):
        assert either.memory_of_input(either.session(product(), options)) == b"Cpu"


def test_a_delegate_chooses_the_device(ours):
    offered = []

    @CFUNCTYPE(
        c_void_p,
        POINTER(c_void_p),
        c_size_t,
        c_void_p,
        c_void_p,
        POINTER(c_void_p),
        c_size_t,
        POINTER(c_size_t),
        c_void_p,
    )
    def take_the_last(devices, count, _model, _runtime, chosen, _room, chosen_count, state):
        offered.append(state)
        chosen[0], chosen_count[0] = devices[count - 1], 1

    options = ours.options()
    ours.do("SessionOptionsSetEpSelectionPolicyDelegate", options, take_the_last, 5)
    assert ours.memory_of_input(ours.session(product(), options)) == b"Cpu" and offered == [5]


def statistic(client, allocator, key):
    pairs = client.make("AllocatorGetStats", allocator)
    return int(ctypes.string_at(client.call("GetKeyValue", pairs, key)))


def test_an_allocator_on_the_sessions_device_counts_its_memory(backend, ours):
    options = ours.options()
    ours.do(
        "SessionOptionsSetEpSelectionPolicy",
        options,
        PREFER_GPU if backend.name == "cuda" else PREFER_CPU,
    )
    session, name = ours.session(product(), options), backend.name.title().encode()
    assert ours.memory_of_input(session) == name
    allocator = ours.make("CreateAllocator", session, ours.make("CreateMemoryInfo", name, 0, 0, 0))
    for _ in range(3):
        block = ours.make("AllocatorAlloc", allocator, 4096)
        assert statistic(ours, allocator, b"InUse") == 4096
        ours.do("AllocatorFree", allocator, block)
    assert [statistic(ours, allocator, it) for it in (b"InUse", b"MaxInUse", b"NumAllocs")] == [
        0,
        4096,
        3,
    ]


def test_gpus_are_listed_once_cuda_is_registered(cuda, ours):
    ours.do(
        "RegisterExecutionProviderLibrary", ours.env, b"cuda", b"libonnxruntime_providers_cuda.so"
    )
    gpu, options = ours.devices()[b"CUDAExecutionProvider"], ours.options()
    ours.do("UnregisterExecutionProviderLibrary", ours.env, b"cuda")
    assert ours.call("HardwareDevice_Type", ours.call("EpDevice_Device", gpu)) == GPU
    ours.do(
        "SessionOptionsAppendExecutionProvider_V2",
        options,
        ours.env,
        (c_void_p * 1)(gpu),
        1,
        None,
        None,
        0,
    )
    assert ours.memory_of_input(ours.session(product(), options)) == b"Cuda"


def test_the_compile_api(either, tmp_path):
    table = ctypes.cast(either.call("GetCompileApi"), POINTER(c_void_p))
    assert all(table[:14])  # .NET reads them all at start.

    def call(index, *arguments):
        return CFUNCTYPE(*[c_void_p] * (1 + len(arguments)))(table[index])(*arguments)

    release, create, set_input, set_output, compile_model = 0, 1, 2, 4, 8
    compilation = c_void_p()
    assert not call(create, either.env, either.options(), byref(compilation))
    assert not call(set_input, compilation, bytes(EXAMPLE))
    assert not call(set_output, compilation, bytes(tmp_path / "compiled.onnx"))
    assert not call(compile_model, either.env, compilation)
    call(release, compilation)
    assert either.session(onnx.load(tmp_path / "compiled.onnx"))

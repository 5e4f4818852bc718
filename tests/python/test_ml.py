"""The operators of ai.onnx.ml, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import subito
from models import make_model
from one_node import assert_same, normal
from peer import OnnxRuntime

DOMAIN = "ai.onnx.ml"
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
# On the CPU, the first walks trees by gathers, as a GPU does, and the second by its own kernel.
LEVELS = ["none", "all"]


def ml_model(op, inputs, outputs=1, version=3, **attributes):
    declared = {n: (x.dtype, [None, *x.shape[1:]]) for n, x in inputs.items()}
    names = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op, list(inputs), names, domain=DOMAIN, **attributes)
    return make_model(node, declared, names, opset={"": 21, DOMAIN: version})


def check(backend, op, *arrays, level="all", tolerance=1e-5, **options):
    feed = {f"x{i}": x for i, x in enumerate(arrays)}
    model = ml_model(op, feed, **options)
    actual = backend.session(model, level).run(None, feed)
    assert_same(actual, OnnxRuntime.session(model).run(None, feed), tolerance, tolerance)


def floats(*shape):
    return normal(*shape).ravel().tolist()


def features(rows=45, dtype=np.float32):
    """On the grid of the trees' thresholds, so that many are equal to one."""
    x = np.random.default_rng(rows).integers(-4, 5, (rows, 6)) / 2
    if np.dtype(dtype).kind == "f":
        x.flat[::7], x.flat[3::31], x.flat[5::37] = np.nan, np.inf, -np.inf
    return x.astype(dtype)


def forest(prefix, targets_of, modes=("LEQ",), trees=11, weight=lambda r: r.normal()):
    """The attributes of uneven random trees. `targets_of` gives those of a tree's leaves."""
    random, nodes, leaves = np.random.default_rng(trees), [], []

    def grow(tree, depth):
        at = len(nodes)
        own = sum(node[0] == tree for node in nodes)
        nodes.append([tree, own, "LEAF", 0, 0.0, 0, 0, 0])
        if depth == 7 or (tree != 1 and random.random() < 0.1 * depth) or tree == 2:
            leaves.extend([tree, own, target, weight(random)] for target in targets_of(tree))
            return own
        test = [f"BRANCH_{random.choice(modes)}", random.integers(6), random.integers(-4, 5) / 2]
        nodes[at][2:] = [*test, grow(tree, depth + 1), grow(tree, depth + 1), random.integers(2)]
        return own

    for tree in range(trees):
        grow(tree, 0)
    names = (
        "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    )
    keys = [f"nodes_{it}" for it in names.split()]
    keys += [f"{prefix}_{it}" for it in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
    return {key: np.array(column).tolist() for key, column in zip(keys, columns, strict=True)}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("modes", [*([it] for it in MODES), MODES])
def test_every_test_of_a_tree(backend, level, dtype, modes):
    trees = forest("target", lambda tree: [0], modes)
    check(
        backend, "TreeEnsembleRegressor", features(dtype=dtype), level=level, n_targets=1, **trees
    )


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX"])
def test_aggregates_of_several_targets(backend, level, aggregate, transform):
    trees = forest("target", lambda tree: [[0, 2], [1], [3, 0]][tree % 3])
    options = {"aggregate_function": aggregate, "post_transform": transform, "n_targets": 4}
    check(
        backend,
        "TreeEnsembleRegressor",
        features(),
        level=level,
        base_values=floats(4),
        **options,
        **trees,
    )


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    "labels", [{"classlabels_int64s": [7, 3, 5]}, {"classlabels_strings": [*"cab"]}]
)
def test_boosted_classes(backend, level, transform, labels):
    trees = forest("class", lambda tree: [tree % 3]) | labels
    x = features(dtype=np.int64 if transform == "NONE" else np.float32)
    check(
        backend,
        "TreeEnsembleClassifier",
        x,
        level=level,
        outputs=2,
        post_transform=transform,
        **trees,
    )


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("base", [{}, {"base_values": [0.125]}])
@pytest.mark.parametrize("kind", ["probability", "margin", "logit"])
def test_two_classes_from_one_score(backend, level, base, kind):
    positive = kind == "probability"
    trees = forest(
        "class", lambda tree: [0], weight=lambda r: r.random() / 11 if positive else r.normal()
    )
    options = {"post_transform": "LOGISTIC" if "logit" in kind else "NONE", **base, **trees}
    check(
        backend,
        "TreeEnsembleClassifier",
        features(),
        level=level,
        outputs=2,
        classlabels_int64s=[4, 9],
        **options,
    )


@pytest.mark.parametrize("level", LEVELS)
def test_trees_take_any_number_of_rows(backend, level):
    model = ml_model(
        "TreeEnsembleRegressor",
        {"x": features()},
        n_targets=1,
        **forest("target", lambda tree: [0]),
    )
    ours, theirs = backend.session(model, level, threads=2), OnnxRuntime.session(model)
    for rows in (1, 7, 8, 1001):
        feed = {"x": features(rows)}
        assert_same(ours.run(None, feed), theirs.run(None, feed), 1e-5, 1e-5)
    assert ours.run(None, {"x": features(0)})[0].shape == (0, 1)
    assert ours.counters()["host_nodes"] == 0


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_thresholds_keep_their_digits_at_any_precision(backend, level, precision):
    trees = forest("target", lambda tree: [0])
    trees["nodes_values"] = [1000 + it / 64 for it in trees["nodes_values"]]
    feed = {"x": 1000 + features() / 64}
    model = ml_model("TreeEnsembleRegressor", feed, n_targets=1, **trees)
    actual = backend.session(model, level, precision).run(None, feed)
    assert_same(actual, OnnxRuntime.session(model).run(None, feed), 1e-2, 1e-2)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("missing", [0, 1])
def test_a_set_of_members(backend, level, missing):
    def tensor(values, dtype=np.float32):
        return numpy_helper.from_array(np.array(values, dtype))

    tree = {
        "nodes_featureids": [1],
        "nodes_splits": tensor([0]),
        "nodes_modes": tensor([6], np.uint8),
    }
    tree |= {
        "nodes_truenodeids": [0],
        "nodes_trueleafs": [1],
        "nodes_falsenodeids": [1],
        "nodes_falseleafs": [1],
    }
    tree |= {
        "leaf_targetids": [0, 0],
        "leaf_weights": tensor([5, 6]),
        "tree_roots": [0],
        "n_targets": 1,
    }
    tree |= {
        "membership_values": tensor([2, -1.5, 0, 0.5, -np.inf, np.nan]),
        "nodes_missing_value_tracks_true": [missing],
    }
    x = features(200)
    (y,) = backend.session(ml_model("TreeEnsemble", {"x": x}, version=5, **tree), level).run(
        None, {"x": x}
    )
    is_member = np.isin(x[:, 1:2], [2, -1.5, 0, 0.5, -np.inf]) | (
        np.isnan(x[:, 1:2]) & bool(missing)
    )
    assert_same(y, np.where(is_member, 5, 6).astype(np.float32))


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_falsenodeids", 9999, "has no node 9999"),
        ("nodes_featureids", -1, "feature -1"),
        ("nodes_featureids", 6, "test 7 features"),
        ("nodes_modes", "BRANCH", "not a known mode"),
        ("target_ids", 1, "target 1, of 1"),
    ],
)
def test_a_bad_tree_is_refused(backend, level, name, value, message):
    trees = forest("target", lambda tree: [0])
    trees[name][0] = value
    model = ml_model("TreeEnsembleRegressor", {"x": features()}, n_targets=1, **trees)
    with pytest.raises(subito.errors.Error, match=message):
        backend.session(model, level).run(None, {"x": features()})


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("count", [1, 3])
def test_linear_models(backend, transform, count):
    line = {
        "coefficients": floats(count, 5),
        "intercepts": floats(count),
        "post_transform": transform,
    }
    check(
        backend,
        "LinearClassifier",
        normal(9, 5),
        outputs=2,
        classlabels_strings=[*"xyz"][: max(count, 2)],
        **line,
    )
    check(backend, "LinearRegressor", normal(9, 5), targets=count, **line)


def test_probit(backend):
    x = np.linspace(0.02, 0.98, 12, dtype=np.float32).reshape(-1, 1)
    check(
        backend,
        "LinearRegressor",
        x,
        tolerance=1e-4,
        coefficients=[1.0],
        intercepts=[0.0],
        post_transform="PROBIT",
    )


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("counts", [[4, 3], [2, 1, 3, 1]])
@pytest.mark.parametrize("has_probabilities", [False, True])
def test_support_vectors(backend, kernel, counts, has_probabilities):
    classes, pairs = len(counts), len(counts) * (len(counts) - 1) // 2
    svm = {"kernel_type": kernel, "kernel_params": [0.2, 0.5, 3.0], "support_vectors": floats(7, 5)}
    x = normal(20, 5)
    check(
        backend,
        "SVMRegressor",
        x,
        n_supports=7,
        coefficients=floats(7),
        rho=[0.5],
        one_class=has_probabilities,
        **svm,
    )
    svm |= {
        "vectors_per_class": counts,
        "coefficients": floats(classes - 1, 7),
        "rho": floats(pairs),
    }
    if has_probabilities:
        svm |= {"prob_a": [-1.5] * pairs, "prob_b": floats(1, pairs)}
    check(backend, "SVMClassifier", x, outputs=2, classlabels_ints=[9, 8, 7, 6][:classes], **svm)


WORDS = np.array([["b", "zz"], ["a", ""]], object)
WITH_ZEROS = np.vstack([normal(3, 4), np.zeros((1, 4), np.float32)])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("ArrayFeatureExtractor", [normal(2, 3, 4), np.int64([[3, 0], [1, 1]])], {}),
        ("ArrayFeatureExtractor", [normal(4), np.int64([2])], {}),
        ("ArrayFeatureExtractor", [WORDS, np.int64([1, 0, 1])], {}),
        ("Binarizer", [normal(3, 4)], {"threshold": 0.25}),
        (
            "CategoryMapper",
            [WORDS],
            {"cats_strings": [*"ab"], "cats_int64s": [4, 5], "default_int64": 9},
        ),
        ("CategoryMapper", [np.int64([5, 6])], {"cats_strings": [*"ab"], "cats_int64s": [4, 5]}),
        ("FeatureVectorizer", [normal(3, 4), normal(3, 2)], {"inputdimensions": [3, 4]}),
        (
            "Imputer",
            [features()],
            {"imputed_value_floats": floats(6), "replaced_value_float": np.nan},
        ),
        ("Imputer", [np.int64([[1, 2]])], {"imputed_value_int64s": [7], "replaced_value_int64": 2}),
        (
            "LabelEncoder",
            [np.float32([np.nan, 1, -0.0])],
            {"keys_floats": [0.0, np.nan], "values_int64s": [3, 4], "version": 4},
        ),
        ("LabelEncoder", [WORDS], {"keys_strings": ["", "b"], "values_floats": [1.5, 2.5]}),
        ("LabelEncoder", [WORDS], {"classes_strings": [*"ab"], "version": 1}),
        *(("Normalizer", [WITH_ZEROS], {"norm": norm}) for norm in ["MAX", "L1", "L2"]),
        ("OneHotEncoder", [WORDS], {"cats_strings": [*"abc"]}),
        ("OneHotEncoder", [np.float32([2.5, 7, 1])], {"cats_int64s": [1, 2]}),
        ("Scaler", [normal(3, 4, dtype=np.float64)], {"offset": floats(4), "scale": floats(1, 4)}),
        ("Scaler", [np.int64([[1, 2]])], {"offset": [0.5], "scale": [2.0]}),
    ],
)
def test_features(backend, op, inputs, attributes):
    check(backend, op, *inputs, **attributes)


def test_an_unknown_category_can_be_an_error(backend):
    session = backend.session(ml_model("OneHotEncoder", {"x": WORDS}, cats_strings=["a"], zeros=0))
    with pytest.raises(subito.errors.InvalidArgument, match="unknown category"):
        session.run(None, {"x": WORDS})


def test_a_label_is_the_class_with_the_highest_score(backend):
    """ONNX Runtime's is not, if a logit's weights are all positive or both classes have scores."""
    for classes, transform in [([0], "LOGISTIC"), ([0, 1], "NONE")]:
        trees = forest("class", lambda tree, ids=classes: ids, weight=lambda r: r.random() / 11)
        options = {"classlabels_int64s": [4, 9], "post_transform": transform, **trees}
        model = ml_model("TreeEnsembleClassifier", {"x": features()}, 2, **options)
        scores = OnnxRuntime.session(model).run(None, {"x": features()})[1]
        expected = np.int64([4, 9])[scores.argmax(1)], scores
        assert_same(backend.session(model).run(None, {"x": features()}), expected, 1e-5, 1e-5)


def map_type(key, value):
    return helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))


def zip_model(key, **labels):
    maps = helper.make_value_info(
        "y", helper.make_sequence_type_proto(map_type(key, TensorProto.FLOAT))
    )
    node = helper.make_node("ZipMap", ["x"], ["y"], domain=DOMAIN, **labels)
    return make_model(node, {"x": (np.float32, ["rows", 3])}, [maps])


@pytest.mark.parametrize("labels", [[5, -1, 2], ["b", "é", "a"]])
def test_zip_map(backend, labels):
    if isinstance(labels[0], str):
        model = zip_model(TensorProto.STRING, classlabels_strings=labels)
    else:
        model = zip_model(TensorProto.INT64, classlabels_int64s=labels)
    ours, theirs = backend.session(model), OnnxRuntime.session(model)
    assert ours.get_outputs()[0].type == theirs.get_outputs()[0].type
    for rows in (4, 0):
        feed = {"x": normal(rows, 3)}
        assert repr(ours.run(None, feed)) == repr(theirs.run(None, feed))
    binding = ours.io_binding()
    binding.bind_cpu_input("x", normal(2, 3))
    binding.bind_output("y", backend.name)
    ours.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu() == theirs.run(None, {"x": normal(2, 3)})
    assert binding.get_outputs()[0].data_type() == theirs.get_outputs()[0].type


def map_model(op, key, value, **attributes):
    node = helper.make_node(op, ["x"], ["y"], domain=DOMAIN, **attributes)
    return make_model(node, [helper.make_value_info("x", map_type(key, value))], ["y"])


@pytest.mark.parametrize(
    ("op", "given", "attributes"),
    [
        ("DictVectorizer", {"b": 2.5, "?": 1.0}, {"string_vocabulary": [*"abc"]}),
        ("DictVectorizer", {3: 4.0}, {"int64_vocabulary": [1, 3]}),
        ("CastMap", {4: 1.5, 1: -2.5}, {"cast_to": "TO_STRING"}),
        ("CastMap", {4: 1.5, 1: -2.5}, {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 3}),
        ("CastMap", {2: 1.5, 0: -7.0}, {"map_form": "SPARSE", "max_map": 4}),
    ],
)
def test_a_map_as_an_input(backend, op, given, attributes):
    types = {str: TensorProto.STRING, int: TensorProto.INT64, float: TensorProto.FLOAT}
    model = map_model(op, *(types[type(it)] for it in next(iter(given.items()))), **attributes)
    ours, theirs = backend.session(model), OnnxRuntime.session(model)
    assert ours.get_inputs()[0].type == theirs.get_inputs()[0].type
    assert_same(ours.run(None, {"x": given}), theirs.run(None, {"x": given}))
    with pytest.raises(subito.errors.InvalidArgument, match='"x" must be a dict'):
        ours.run(None, {"x": np.ones(2)})


def test_a_map_of_strings(backend):
    """ONNX Runtime's Python interface takes none."""
    model = map_model("CastMap", TensorProto.INT64, TensorProto.STRING)
    assert_same(
        backend.session(model).run(None, {"x": {2: "1.5", 0: "-7"}}), [np.float32([[-7, 1.5]])]
    )

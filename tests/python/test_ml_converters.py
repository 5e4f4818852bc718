"""Models as scikit-learn's, LightGBM's and XGBoost's converters write them."""

import numpy as np
import onnxmltools
import pytest
import skl2onnx
from lightgbm import LGBMClassifier, LGBMRegressor
from onnxmltools.convert.common.data_types import FloatTensorType as BoostedInput
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import datasets, ensemble, linear_model, preprocessing, svm
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor

from one_node import assert_same
from peer import OnnxRuntime

pytestmark = pytest.mark.filterwarnings("ignore")


def data(classes):
    x, y = datasets.make_classification(200, 8, n_informative=5, n_classes=classes, random_state=0)
    return x.astype(np.float32), y


def assert_as_in_ort(backend, model, feed):
    session = backend.session(model)
    pairs = zip(session.run(None, feed), OnnxRuntime.session(model).run(None, feed), strict=True)
    for ours, theirs in pairs:
        if isinstance(theirs, list):
            assert [list(row) for row in ours] == [list(row) for row in theirs]
            ours, theirs = (np.array([[*row.values()] for row in it]) for it in (ours, theirs))
        assert_same(ours, theirs, 2e-5, 2e-5)
    assert session.counters()["runs"] == 1


ESTIMATORS = [
    ensemble.RandomForestClassifier(15, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=10),
    ensemble.AdaBoostClassifier(n_estimators=4),
    ensemble.ExtraTreesRegressor(10, random_state=0),
    ensemble.IsolationForest(n_estimators=3, random_state=0),
    linear_model.LogisticRegression(),
    linear_model.Ridge(),
    svm.SVC(probability=True, random_state=0),
    linear_model.SGDClassifier(random_state=0),
    svm.SVR(),
    GaussianNB(),
    KNeighborsClassifier(),
    MLPClassifier(8, max_iter=20, random_state=0),
]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda it: type(it).__name__)
def test_a_pipeline(backend, estimator, classes):
    x, y = data(classes)
    x.flat[::11] = np.nan
    steps = SimpleImputer(), preprocessing.StandardScaler(), PCA(6), estimator
    pipeline = make_pipeline(*steps).fit(x[:150], y[:150])
    model = skl2onnx.to_onnx(pipeline, x[:1], target_opset={"": 21, "ai.onnx.ml": 3})
    assert_as_in_ort(backend, model, {"X": x[150:]})


def test_categories_and_named_classes(backend):
    x, y = data(3)
    words = np.array(["red", "green", "blue", "other"], object)[(x[:, :2] % 4).astype(int)]
    encoders = [
        ("hot", preprocessing.OneHotEncoder(), [0]),
        ("rank", preprocessing.OrdinalEncoder(), [1]),
    ]
    forest = ensemble.RandomForestClassifier(7, random_state=0)
    pipeline = make_pipeline(ColumnTransformer(encoders), forest).fit(words, np.array([*"xyz"])[y])
    model = skl2onnx.to_onnx(pipeline, initial_types=[("X", StringTensorType([None, 2]))])
    assert_as_in_ort(backend, model, {"X": words})


def test_a_dict_of_features(backend):
    x, y = data(2)
    rows = [dict(zip("abcdefgh", row.tolist(), strict=True)) for row in x]
    pipeline = make_pipeline(DictVectorizer(), linear_model.LogisticRegression()).fit(rows, y)
    kind = skl2onnx.common.data_types.DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    model = skl2onnx.to_onnx(pipeline, initial_types=[("X", kind)])
    assert_as_in_ort(backend, model, {"X": {"c": 1.5, "a": -2.0}})


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("booster", [LGBMClassifier, LGBMRegressor, XGBClassifier, XGBRegressor])
def test_boosted_trees(backend, booster, classes):
    x, y = data(classes)
    x.flat[::13] = np.nan
    fitted = booster(n_estimators=12, n_jobs=1).fit(x[:150], y[:150])
    is_light = booster.__name__.startswith("LGBM")
    convert = onnxmltools.convert_lightgbm if is_light else onnxmltools.convert_xgboost
    model = convert(fitted, initial_types=[("X", BoostedInput([None, 8]))])
    assert_as_in_ort(backend, model, {"X": x[150:]})

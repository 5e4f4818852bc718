"""ScatterND as PyTorch exports `y[a:b, k] = v`, which becomes a selection."""

import numpy as np
import pytest

from text_models import assert_runs, floats, parse


def assigning(rows, columns):
    """Each is the start, end and step of a Range. `n` counts the rows, and `last` is one less."""
    return parse(f"""g (float[n, 6, 2] x, float[r, c, 2] v) => (float[] y)
        <int64 i0 = {{0}}, int64 i1 = {{1}}, int64 i2 = {{2}}, int64 i5 = {{5}}, int64 i6 = {{6}},
         int64[1] a1 = {{1}}, int64[1] a2 = {{2}}> {{
        shape = Shape(x)  n = Gather(shape, i0)  last = Sub(n, i1)
        rows = Range({rows})  columns = Range({columns})
        down = Unsqueeze(rows, a1)  grid = Add(down, columns)  size = Shape(grid)
        r = Expand(down, size)  c = Expand(columns, size)
        r1 = Unsqueeze(r, a2)  c1 = Unsqueeze(c, a2)  at = Concat<axis = 2>(r1, c1)
        data = Neg(x)  written = ScatterND(data, at, v)  y = Abs(written)
    }}""")


@pytest.mark.parametrize(
    ("rows", "columns", "where"),
    [
        ("i0, n, i1", "i0, i1, i1", np.s_[:, :1]),
        ("i0, n, i1", "i5, i6, i1", np.s_[:, 5:]),
        ("i0, n, i1", "i2, i5, i1", np.s_[:, 2:5]),
        ("i0, n, i1", "i0, i6, i1", np.s_[:, :]),
        ("i0, n, i1", "i1, i6, i2", np.s_[:, 1::2]),
        ("i0, last, i1", "i1, i2, i1", np.s_[:-1, 1:2]),
        ("i1, n, i1", "i2, i5, i1", np.s_[1:, 2:5]),
        ("last, n, i1", "i0, i6, i1", np.s_[-1:, :]),
    ],
)
def test_a_slice_is_assigned(backend, rows, columns, where):
    session = backend.session(assigning(rows, columns))
    for n in [7, 2, 1, 40]:
        x = floats(n, 6, 2, seed=n)
        y = -x
        y[where] = v = floats(*y[where].shape, seed=1) + 2
        assert_runs(session, {"x": x, "v": v}, np.abs(y))


def test_an_assignment_joins_the_kernel_around_it(cuda):
    session = cuda.session(assigning("i0, n, i1", "i2, i5, i1"))
    session.run(None, {"x": floats(7, 6, 2), "v": floats(7, 3, 2)})
    assert session.counters()["kernel_launches"] == 1

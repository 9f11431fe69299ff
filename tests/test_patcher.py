"""Cutting images into patches, and merging patches into images."""

import itertools
import random

import pytest
import torch

from advt_lib import Patcher


def test_cut_matches_index_formula_of_paper():
    x = torch.rand(2, 3, 11, 13)
    grid = Patcher(3, stride=1, dilation=2).cut(x)
    assert grid.shape == (2, 7, 9, 3, 3, 3)
    for row, column, i, j in itertools.product(range(7), range(9), range(3), range(3)):
        assert grid[:, row, column, :, i, j].equal(x[:, :, row + 2 * i, column + 2 * j])
    stack = Patcher(3, stride=1, dilation=2, layout="stack").cut(x)
    assert stack.equal(grid.flatten(1, 2).permute(0, 1, 3, 4, 2))


@pytest.mark.parametrize("merge", ["mean", "max"])
def test_random_geometry_round_trips_or_raises(merge):
    rng, valid_count = random.Random(0), 0
    for _ in range(300):
        size, patch = (rng.randint(5, 20), rng.randint(5, 20)), rng.randint(1, 8)
        x = torch.rand(2, rng.randint(1, 5), *size)
        patcher = Patcher(
            patch,
            stride=rng.randint(1, patch),
            padding=rng.randint(0, 6),
            dilation=rng.randint(1, 3),
            layout=rng.choice(["grid", "stack"]),
        )
        try:
            tensor = patcher.cut(x)
        except ValueError as error:
            assert "uncovered" in str(error) or "larger than the image" in str(error)
            assert patcher.dilation > 1 or patch > min(size)
            continue
        valid_count += 1
        assert tensor.shape[1:] == patcher.tensor_shape(*x.shape[1:])
        torch.testing.assert_close(patcher.merge(tensor, size, merge), x)
    assert valid_count > 100


@pytest.mark.parametrize(("merge", "expected"), [("mean", [1, 2, 3]), ("max", [1, 3, 3])])
def test_merge_reduces_overlapping_patches(merge, expected):
    tensor = torch.tensor([1.0, 3.0]).view(1, 1, 2, 1, 1, 1).expand(1, 1, 2, 1, 2, 2)
    assert Patcher(2).merge(tensor, (2, 3), merge)[0, 0, 0].tolist() == expected


def test_max_merge_divides_gradient_among_ties():
    x, patcher = torch.rand(1, 2, 9, 9, requires_grad=True), Patcher(4)
    patcher.merge(patcher.cut(x), (9, 9), "max").sum().backward()
    torch.testing.assert_close(x.grad, torch.ones_like(x))

import numpy as np
import pytest

from shardrec import InputError
from shardrec.conversion import LayoutError
from shardrec_converters.common.keypoints import flip_pairs, with_visibility


@pytest.mark.parametrize(
    "pairs",
    [
        "left_eye right_eye LeftEar RightEar LEFTHIP RIGHTHIP",
        "eyeL eyeR forelegL1 forelegR1 forelegL2 forelegR2",
        "LEye REye l_hip r_hip lankle rankle earl earr hand.L hand.R",
        "Left-eye right_eye 左眼 右眼",
        "FL FR RL RR",
        "LF_paw RF_paw LR_paw RR_paw",
        "left_eye_left right_eye_right left_eye_right right_eye_left",
    ],
)
def test_points_that_differ_only_in_their_side_are_paired(pairs):
    names = ["nose", "tail", *pairs.split()]
    assert flip_pairs(names) == [(first, first + 1) for first in range(2, len(names), 2)]


@pytest.mark.parametrize("names", ["L1 L2 L3", "collar corral", "left_eye right_ear", "LL LR RL RR", "left left right"])
def test_points_without_one_clear_partner_stay_unpaired(names):
    assert flip_pairs(names.split()) == []


def test_unlabelled_points_become_zeros():
    points = np.array([[1, 2, 2], [3, 4, 1], [-1, -1, -1], [np.nan, np.nan, 0]])
    assert with_visibility(points, scores=False).tolist() == [[1, 2, 2], [3, 4, 1], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("third", "scores", "kind"), [(0.9, False, LayoutError), (3, False, InputError), (2, True, InputError)]
)
def test_any_other_third_number_is_refused(third, scores, kind):
    with pytest.raises(InputError, match=f"is {third}") as caught:
        with_visibility(np.array([[1.0, 2, third]]), scores)
    assert caught.type is kind

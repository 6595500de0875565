import pytest
from trees import tree, untidy

from shardrec import InputError
from shardrec.conversion import Source
from shardrec_converters.common.lists import image_paths, read_list
from shardrec_converters.common.names import read_names


@pytest.fixture
def saved(tmp_path):
    return lambda text: Source([tree(tmp_path, {"list.txt": text})]).files[0]


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n")])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#Image CLASS-ID SPECIES BREED\npug_10 26 2 16\nphoto 1 1 1\n", ["pug_10", "photo"]),
        ("my photo\nphoto\n", ["my photo", "photo"]),
        ("my photo 3\nphoto 1 4\n", ["my photo", "photo 1"]),
        ("pug_10 1 2 3\nphoto 7\n", ["pug_10", "photo"]),
        ("photo 1\nphoto 2\nmy photo\n", ["photo 1", None, "my photo"]),
        ('"my photo",3\n,,\npug_10,4\n', ["my photo", "pug_10"]),
        ("in/a b.jpg masks/a b.png\n#1.jpg\n# old.jpg\n", ["in/a b.jpg", "#1.jpg"]),
        ("a.jpg copy.jpg\n#1.jpg cat\n", ["a.jpg copy.jpg", "#1.jpg"]),
    ],
)
def test_a_line_means_the_name_that_it_starts_with(saved, save, text, expected):
    known = ["pug_10", "photo", "photo 1", "my photo", "in/a b.jpg", "#1.jpg", "a.jpg copy.jpg"]
    entries = read_list(saved(save(text)), dict(zip(known, known)).get)
    assert [entry.found for entry in entries] == expected


@pytest.mark.parametrize(
    "line", ["a b.jpg m/a b.png", '"a b.jpg","m/a b.png"', "a b.jpg\tm/a b.png 3", "a b.jpg;m/a b.png;"]
)
def test_a_line_of_two_paths_is_divided_after_a_suffix(line):
    assert image_paths(line) == ["a b.jpg", "m/a b.png"]


def test_names_are_numbered_by_their_lines(saved):
    assert read_names(saved("\ufeffperson \r\ntraffic light\r\n\r\n")) == ["person", "traffic light"]
    assert read_names(saved(untidy("a\nb\n")), skip_blank=True) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"), [("person\n\ncar\nbus", "line 2: .*blank.*'car'"), ("\na", "line 1"), ("\n", "no classes")]
)
def test_names_whose_ids_are_unclear_are_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_names(saved(text))

"""The page's map among many classes, in Chromium and in Firefox: the dots stay in sight."""

import numpy as np
import pytest

from tests.command.browsing import PHONE

pytestmark = pytest.mark.slow

_NAME_BOXES = """spans => spans.map(span => span.getBoundingClientRect())
    .map(({left, top, right, bottom}) => [left, top, right, bottom])"""


def covered(reader, chosen):
    """How many names show, and how many of the chosen dots lie under one."""
    x, y = (along[:, None] for along in reader.spot(chosen))
    boxes = reader.page.locator("#names span:visible").evaluate_all(_NAME_BOXES)
    left, top, right, bottom = np.reshape(boxes, (-1, 4)).T
    is_under = (left + 2 < x) & (x < right - 2) & (top + 2 < y) & (y < bottom - 2)
    return len(boxes), is_under.any(axis=1).sum()


def in_view(reader, chosen):
    x0, x1, y0, y1 = reader.settled("view")
    x, y = (np.array(reader.items[axis])[chosen] for axis in "xy")
    return np.sum((x0 < x) & (x < x1) & (y0 < y) & (y < y1))


@pytest.mark.parametrize(("device", "fewest"), [({}, 16), ({"viewport": PHONE["viewport"]}, 5)])
def test_names_leave_nine_dots_in_ten_free(reading, many, device, fewest):
    with reading(many, **device) as reader:
        n_names, n_covered = covered(reader, np.arange(700))
        assert n_names >= fewest and n_covered <= 70


def test_one_search_result_shows_in_the_middle_beside_its_name(reading, many):
    with reading(many) as reader:
        reader.page.fill("#search", "row 699")
        reader.shows(1)
        for _ in range(3):
            np.testing.assert_allclose(reader.spot(699), reader.middle("#map"), atol=3)
            assert covered(reader, [699]) == (1, 0)
            reader.page.click("#zoom-in")


def test_plus_goes_to_where_a_class_is_thickest_unless_the_map_was_moved(reading, many):
    with reading(many) as reader:
        page, labels = reader.page, np.array(reader.report["classes"])[reader.items["label"]]
        for name in ("object 0", "object 1", "object 2", "object 3"):
            reader.legend(name).click()
            for _ in range(2):
                page.click("#zoom-in")
            # The view is a sixth of the class's own area now.
            assert in_view(reader, labels == name) >= 8
        page.click("#show-all")
        page.keyboard.press("ArrowRight")
        middle = reader.settled("view").reshape(2, 2).mean(axis=1)
        page.keyboard.press("+")
        np.testing.assert_allclose(reader.settled("view").reshape(2, 2).mean(axis=1), middle)

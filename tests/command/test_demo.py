import json

import pytest
from PIL import Image

from jtemb.cli import run


@pytest.mark.slow
def test_the_demo_learns_and_draws(tmp_path, capsys):
    assert run(["demo", "-o", str(tmp_path / "map.png"), "--json"]) == 0
    accuracy = json.loads(capsys.readouterr().out)["accuracy"]
    assert len(accuracy) == 3 and min(accuracy.values()) > 0.95
    assert Image.open(tmp_path / "map.png").width > 400

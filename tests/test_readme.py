import re
from pathlib import Path


def test_the_example_does_what_its_comments_say(tmp_path, monkeypatch, capsys):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert capsys.readouterr().out.strip() == re.search(r"print\(.*# (.*)", example)[1]
    assert (tmp_path / "bug" / "report.md").exists()

"""The plug-ins of docs/extending.md, as files."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
EXAMPLES = {name: code for code, name in re.findall(r"(?s)```python\n(# (\w+\.py)\n.*?)```", PAGE)}
(SPEC,) = re.findall(r"(?s)```yaml\n(.*?)```", PAGE)


def write_examples(folder):
    for name, code in EXAMPLES.items():
        (folder / name).write_text(code)
    return [str(folder / name) for name in EXAMPLES]

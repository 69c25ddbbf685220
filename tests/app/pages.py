"""The examples in the manual's pages."""

import re
import shlex

from tests.whole_study import ROOT


def page(name):
    return (ROOT / f"docs/{name}.md").read_text()


def guide(heading):
    return page("how-to").split(f"## {heading}")[1].split("\n## ")[0]


def blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def commands(text):
    lines = "".join(blocks(text, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("cvd ")]

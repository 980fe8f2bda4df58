"""Turns our docstrings into Markdown. They are NumPy's, but with the meaning where the type would stand."""

import re

import griffe


class AsMarkdown(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            text = re.sub(r"^(\w+)\n-{3,}\n", r"**\1**\n\n", obj.docstring.value, flags=re.MULTILINE)
            text = re.sub(r"^([\w*, ]+) : ", r"- `\1`: ", text, flags=re.MULTILINE)
            obj.docstring.value = re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.MULTILINE)

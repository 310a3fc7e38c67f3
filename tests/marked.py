"""Marked files for tests, and their structure as parsers other than the product's see it."""

import re

import lxml.html
from markdown_it import MarkdownIt

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.reading import Reading
from longloom.data_shards.translation_io.input import read_translation_input
from longloom.data_shards.translation_io.output import format_translation

SRT = """\
1
00:00:01,000 --> 00:00:03,000
When the rain stopped,
we walked along the river

2
00:00:03,100 --> 00:00:05,000  X1:40 X2:600 Y1:20 Y2:50
to the <i>old</i> bridge. It was late.

3
00:00:06,000 --> 00:00:08,000
{\\an8}- Who is there?
- <font color="#ff0000">Only me.</font>

5
00:00:20,000 --> 00:00:22,000
<i>♪ Sing a little song</i>
<i>for the two of us ♪</i>

6
00:00:23,000 --> 00:00:24,000
[door slams]
"""

VTT = """\
WEBVTT - A film
Kind: captions

STYLE
::cue(b) { color: red }

NOTE This stays in English.

opening
00:01.000 --> 00:03.000 align:start line:10%
<v Ann>Salt &amp; pepper are on the table

00:03.000 --> 00:05.000
<v Ann>next to the <b>blue</b> plate.</v>

NOTE
So does this.

00:05.000 --> 00:07.000
<v Bob>Thank <00:05.500>you <00:06.000>kindly
<v Ann><c.loud>You are welcome.</c>
"""

MARKDOWN = """\
---
title: Stays as it is
---

# The *quick* guide

Run `make all` before you read the [long manual](docs/a_b.md "The manual"), or
ask at https://example.org/help. It is **very, *very* short**.[^1]

> A quote that runs
> over two lines, with a \\* star &amp; an [old link].

1. First item with ![a grey cat](cat.png) in it
2. Second item\\
   with a hard break
   - [ ] A task for <kbd>Ctrl</kbd> and <b>you</b>

```python
print("Never touched.")
```

    Indented code stays too.

| Name | What it does |
|:-----|-------------:|
| `a\\|b` | Joins ~~two~~ things |

<details>
<summary>More words</summary>

Hidden _text_ is here. **All bold. Still bold.**

</details>

Another heading
---------------

[old link]: https://example.org/old
[^1]: A note at the foot.
"""

HTML = """\
<!DOCTYPE html>
<html lang="en">
<head><meta charset="utf-8"><title>Fish &amp; chips</title>
<meta name="description" content="A page about food">
<style>p > b { color: red }</style>
<script>if (a < b) alert("<p>Never touched.</p>")</script></head>
<body>
<nav><a href="/">Home</a> <a href=/shop title=Prices>Shop</a></nav>
<!-- A comment stays. -->
<p>Type <code>ls &lt;dir&gt;</code> to see <a href="?a=1&amp;b=2">all <em>your</em>
   files</a>, says <span translate="no">Big Fish</span>.&nbsp;It is easy<br>and it is quick.
<p translate="no">Not this one.
<p>But this, with <img src=c.png alt='a "grey" cat'> and <i lang="fr">joie de vivre</i> in it.</p>
<pre>Never touched either.</pre>
<table><tr><th>Name<td class="notranslate">Brand<td>Two<sup>1</sup> cells</table>
<ul><li><b>Wrongly <i>nested</b> marks</i></li></ul>
</body></html>
"""

SAMPLES = {"srt": SRT, "vtt": VTT, "md": MARKDOWN, "html": HTML}


def read(path, format=None):
    return read_translation_input(File(path, Reading(format, languages=("en", "de"))))


def translate(path, model, to="text"):
    """`model` is a function of one segment, or a dict of those that change."""
    source = read(path)
    one = model if callable(model) else lambda text: model.get(text, text)
    documents = [list(map(one, document)) for document in source.documents]
    return format_translation(
        source, documents, to, languages=("en", "de"), phrases=[*map(one, source.phrases)]
    )


def tree(text, suffix):
    if suffix == "md":
        # This parser knows neither front matter nor footnotes.
        text = re.sub(r"(?m)^(\[\^\w+\]):", r"\1", re.sub(r"(?s)\A\ufeff?---.*?\n---", "", text))
        text = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    return lxml.html.document_fromstring(f"{text}<hr>".encode(), lxml.html.HTMLParser(encoding="utf-8"))


def structure(text, suffix):
    if suffix in ("srt", "vtt"):
        blocks = [block.split("\n") for block in re.split(r"\n\n+", text.replace("\r", "").strip())]
        return list(map(_cue, blocks))
    return _element(tree(text, suffix))


def _cue(lines):
    """All up to its times, whether it has text, and its tags and dashes."""
    times = [index for index, line in enumerate(lines) if "-->" in line]
    if not times:
        return lines
    text = "\n".join(lines[times[0] + 1 :])
    return lines[: times[-1] + 1], bool(text.strip()), sorted(re.findall(r"<.*?>|\{\\.*?\}|♪", text))


def _element(element):
    """Inline elements may change places within their parent."""
    if not isinstance(element.tag, str):
        return repr(element)
    texts = ("alt", "title", "content", "lang", "aria-label", "placeholder", "value")
    attributes = {name: None if name in texts else value for name, value in element.attrib.items()}
    is_kept = element.tag in ("code", "pre", "script", "style", "kbd") or element.get("translate") == "no"
    tag = element.tag.replace("strong", "em")  # Markdown cannot say which of the two is outside in ***a***.
    return repr((tag, attributes, is_kept and element.text_content())) + "({})".format(
        " ".join(sorted(map(_element, element)))
    )

"""The page's Markdown against markdown-it-py's, and as it streams in."""

import random

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from test_page import HTML, start, tiny, visit  # noqa: F401

DOCUMENTS = [
    "# One\n\n## Two ##\nText\nand more\n\nTitle\n===\nOther\n---\n\n***\n#tag",
    "*a* **b** ***c*** _d_ __e__ ~~f~~ snake_case_name 2 * 3 * 4 **a *b* c** *a **b** c* **open",
    "`a*b*` `` a ` b `` `open \\*not\\* \\a *a `*` b*",
    '[a **b**](https://a.test/x_(y) "title") <https://b.test/> [no] [a](javascript:alert(1)) *[a*](http://c.test)',
    "- a\n- b\n  - c\n    more\n\n  after\n- d\nlazy\n\n* other\n+ third",
    "3. a\n4. b\n\n   ```py\n   x = 1\n\n   y = 2\n   ```\n10. c\n    - d\n\nIn\n1999. it was\n1) first",
    "> a\nlazy\n> > b\n>\n> - c\n\n> d",
    "```js\nconst a = '**b**'; // c\n```\n~~~\n```\n~~~\n\n    indented\n\n      more\n\n````md\n```\nopen",
    "Before\n| a | b | c |\n|:--|:-:|--:|\n| `x\\|y` | **2** |\n| 1 | 2 | 3 |\n\na | b\n- | x",
    "One\r\ntwo\r\n\r\n-\ta\r\n\t- b\r\n",
    f"{HTML.replace('&amp;', '')}\n<script>alert(1)</script>",
]
PIECES = ["a", "b c", " ", "  ", "\n", "\n", "\n\n", "*", "**", "_", "`", "```", "- ", "1. ", "2", "> ", "#"]
PIECES += ["|", "a|b\n-|-", "---", "=", "[a](http://a.test)", "\\", "$$"]

# Gives each document's tree as [tag, attribute, children...], when it is written `step` characters at a time.
RENDER = """const [documents, step] = arguments;
const tree = (node) => {
  if (node.matches?.("figure")) return ["pre", null, node.querySelector("code").textContent];
  const parts = [];
  for (const child of node.childNodes) {
    const part = child.nodeName === "#text" ? child.data : tree(child);
    if (typeof part === "string" && typeof parts.at(-1) === "string") parts.push(parts.pop() + part);
    else parts.push(part);
  }
  const [attribute = null] = ["href", "start", "class"].flatMap((name) => node.getAttribute(name) ?? []);
  return [node.localName, attribute, ...parts];
};
return import("./page/rich_text.js").then(({ RichText }) => documents.map((text) => {
  const shown = new RichText("");
  for (let at = 0; at < text.length; at += step) {
    shown.append({ text: text.slice(at, at + step), tokens: [] });
    shown.draw();
  }
  return tree(shown.node).slice(2);
}))"""
AT_ONCE = 10**9


def reference(node):
    """The children of one of markdown-it-py's nodes, in the form of RENDER."""
    parts = []
    for child in node.children:
        if child.type in ("text", "softbreak"):
            new = [child.content if child.type == "text" else "\n"]
        elif child.type in ("inline", "thead", "tbody"):
            new = reference(child)
        elif child.type in ("fence", "code_block", "code_inline"):
            new = [["code" if child.type == "code_inline" else "pre", None, child.content.removesuffix("\n")]]
        else:
            side = child.attrs.get("style", "text-align:left").split(":")[1].replace("left", "start")
            attributes = {"a": child.attrs.get("href"), "ol": str(child.attrs.get("start", 1))}
            new = [[child.tag, (attributes | {"th": side, "td": side}).get(child.tag), *reference(child)]]
        for part in filter(None, new):
            joins = isinstance(part, str) and parts and isinstance(parts[-1], str)
            parts.append(parts.pop() + part if joins else part)
    return parts


def test_markdown(tiny, visit, subtests):  # noqa: F811
    page = visit(tiny.url)

    with subtests.test("is CommonMark with tables"):
        parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
        expected = [reference(SyntaxTreeNode(parser.parse(text))) for text in DOCUMENTS]
        assert page.script(RENDER, DOCUMENTS, AT_ONCE) == expected

    with subtests.test("does not depend on how it arrives"):
        generator = random.Random(1)
        texts = DOCUMENTS + ["".join(generator.choices(PIECES, k=20)) for _ in range(150)]
        assert page.script(RENDER, texts, 1) == page.script(RENDER, texts, AT_ONCE)

    with subtests.test("loads no image, keeps TeX, and links only to the web"):
        kept = r"[a](/sleep) [b](data:x) \(a*b*c\) $$\{x_1\}$$ "
        link = ["a", "https://a.test/i.png"]
        text = f"{kept}![i]({link[1]}) (see {link[1]}).\n\n这是**“重点”**内容"
        assert page.script(RENDER, [text], AT_ONCE)[0] == [
            ["p", None, kept, [*link, "i"], " (see ", [*link, link[1]], ")."],
            ["p", None, "这是", ["strong", None, "“重点”"], "内容"],
        ]

    with subtests.test("loses no character of a formula, an address or a long run"):
        math, url, run = r"$a*b$, $ c*d $ and $\{x\}$ cost $5 or ", "https://a.test/Café_é", "`" * 80_000
        assert page.script(RENDER, [f"{math}**$6** {url}。", f"a{run}"], AT_ONCE) == [
            [["p", None, math, ["strong", None, "$6"], " ", ["a", url, url], "。"]],
            [["p", None, f"a{run}"]],
        ]

    with subtests.test("bounds its depth"):
        source = """
        const depth = (nodes = []) => Math.max(0, ...nodes.map((node) => 1 + depth(node.children)));
        const parser = import("./page/markdown.js");
        return parser.then(({ parseMarkdown }) => arguments[0].map((text) => depth(parseMarkdown(text))))"""
        assert max(page.script(source, ["> " * 5000, "- " * 5000 + "a", "*a " * 5000 + "a* " * 5000])) < 40

"""The manual's links lead somewhere, and so do the source's references to it."""

import re

from serving import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCE_FOLDERS = [".ci", "cmake", "examples", "include", "kernels", "python", "src", "tests", "tools"]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Those that GitHub makes of the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def resolves(target, folder, page=None):
    path, _, anchor = target.partition("#")
    file = folder / path if path else page
    return file.exists() and (not anchor or anchor in anchors(file))


def test_every_relative_link_resolves():
    found = [(page, target) for page in PAGES for target in links(page)]
    assert any("#" in target for _, target in found)
    assert [f"{page.name}: {to}" for page, to in found if not resolves(to, page.parent, page)] == []


def test_the_readme_links_to_every_page():
    assert {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")} <= set(links(ROOT / "README.md"))


def test_every_page_that_the_source_names_exists():
    files = [ROOT / "Dockerfile", ROOT / "CMakeLists.txt"]
    files += [file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*")]
    found = [
        (file.relative_to(ROOT), target)
        for file in files
        if file.is_file() and "__pycache__" not in file.parts
        for target in re.findall(r"\bdocs/[\w-]+\.\w+(?:#[\w-]+)?", file.read_text(errors="replace"))
    ]
    assert found
    assert [f"{file}: {target}" for file, target in found if not resolves(target, ROOT)] == []

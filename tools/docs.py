"""Build the documentation site into `_docs/` from the notebooks and their stored outputs, and check its links. Nothing is executed.

Quarto needs about a second for each page, however short. So a folder of library notebooks is one page: a chapter.
"""

import argparse
import re
import shutil
import sys
from base64 import b64decode
from collections.abc import Iterator
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

import nbformat
import yaml
from nbdev.quarto_render import render_quarto
from nbformat import NotebookNode

ROOT = Path(__file__).resolve().parents[1]
NBS, SITE = ROOT / "nbs", ROOT / "_docs"
CONFIG = yaml.safe_load((NBS / "docs.yaml").read_text(encoding="utf-8"))


def fenced(text: str, kind: str) -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}{kind}\n{text.rstrip()}\n{fence}"


def shown(output: NotebookNode, picture: Path) -> str:
    """An output's richest form, as Markdown."""
    data = output.get("data", {"text/plain": output.get("text", "")})
    if "image/png" in data:
        picture.write_bytes(b64decode(data["image/png"]))
        return f"![]({picture.name})"
    if "text/html" in data:
        return fenced(f'<div class="shown">{data["text/html"]}</div>', "{=html}")
    return str(
        data.get("text/markdown") or fenced(re.sub(r"\x1b\[[0-9;]*m", "", data.get("text/plain", "")), "{.printed}")
    )


def page_of(notebook: Path) -> tuple[Path, str | None]:
    """The page that shows a notebook and, if that page is a chapter of several, its title."""
    path = notebook.relative_to(NBS)
    title = CONFIG["chapters"].get(re.sub(r"\d+_", "", path.parent.as_posix()))
    return (path.with_name("index.md") if title else path.with_suffix(".md")), title


def relinked(prose: str, notebook: Path) -> str:
    """Links to notebooks lead to their pages. One that leads nowhere is left for the link check to find."""

    def address(link: re.Match[str]) -> str:
        if not (target := (notebook.parent / link[1]).resolve()).is_file():
            return link[0]
        page, chapter = page_of(target)
        return (
            f"]({Path(link[1]).with_name(page.name).as_posix()}{link[2] or (f'#nb-{target.stem}' if chapter else '')})"
        )

    return re.sub(r"\]\(([^():]+\.ipynb)(#[^)]*)?\)", address, prose)


def demoted(prose: str) -> str:
    """With each heading one level lower. A comment in a block of code is no heading."""
    return re.sub(
        r"^```.*?^```|^(#+ )", lambda found: f"#{found[1]}" if found[1] else found[0], prose, flags=re.M | re.S
    )


def listing(code: str, source: str) -> str:
    """A block of code. A module's imports are folded away, and so is a cell marked `#| code-fold: true`."""
    imports = "#| export" in source and len(re.findall(r"^(from|import) ", code, re.M)) > 2 and "def " not in code
    summary = "Imports and constants" if imports else "Code" if "#| code-fold: true" in source else None
    block = fenced(code, "python")
    return f"<details><summary>{summary}</summary>\n\n{block}\n\n</details>" if summary else block


def as_markdown(notebook: Path, folder: Path) -> tuple[str, str]:
    """A notebook's title, and its prose, code and outputs in order. Its pictures are written to `folder`."""
    blocks, in_chapter, cells = [], page_of(notebook)[1], nbformat.read(notebook, as_version=4).cells
    heading, _, cells[0].source = cells[0].source.partition("\n")
    if not heading.startswith("# "):
        sys.exit(f"{notebook.relative_to(ROOT)} must begin with its title.")
    for cell in cells:
        if cell.cell_type == "markdown":
            blocks.append(relinked(demoted(cell.source) if in_chapter else cell.source, notebook))
            continue
        if module := re.match(r"#\| default_exp (\S+)", cell.source):
            blocks.insert(0, f"[`cellmri.{module[1]}` from `{notebook.relative_to(ROOT).as_posix()}`]{{.source}}")
        if code := re.sub(r"^#\|.*\n?", "", cell.source, flags=re.M).strip():
            blocks.append(listing(code, cell.source))
        for number, output in enumerate(cell.outputs):
            blocks.append(shown(output, folder / f"{notebook.stem}-{cell.id}-{number}.png"))
    own_heading = [f"## {heading[2:]} {{#nb-{notebook.stem}}}"] if in_chapter else []
    return heading[2:], "\n\n".join(own_heading + blocks)


def stage(folder: Path) -> None:
    """Write the pages, and Quarto's configuration with a sidebar for each part of `nbs`."""
    rank = {
        NBS / part / f"{name}.ipynb": place
        for part, names in CONFIG["first"].items()
        for place, name in enumerate(names)
    }
    notebooks = sorted(
        (path for path in NBS.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts),
        key=lambda path: (rank.get(path, len(rank)), path),
    )
    titles: dict[Path, str] = {}
    for notebook in notebooks:
        page, chapter = page_of(notebook)
        (folder / page).parent.mkdir(parents=True, exist_ok=True)
        title, body = as_markdown(notebook, (folder / page).parent)
        front = "" if page in titles else f"---\n{yaml.safe_dump({'title': chapter or title})}---\n"
        titles[page] = chapter or title
        with (folder / page).open("a", encoding="utf-8") as file:
            file.write(f"{front}\n{body}\n")
    for asset in (path for pattern in ("*.png", "*.css") for path in NBS.glob(pattern)):
        shutil.copy(asset, folder)

    def entries(part: str) -> list[dict[str, str]]:
        return [{"text": title, "href": page.as_posix()} for page, title in titles.items() if page.parts[0] == part]

    site = CONFIG["quarto"]
    library = [{"section": name, "contents": entries(part)} for part, name in CONFIG["library"].items()]
    sidebars = {"Guides": entries("guides"), "Benchmarks": entries("benchmarks"), "Library": library}
    site["website"]["sidebar"] = [
        {"title": name, "style": "docked", "contents": held} for name, held in sidebars.items()
    ]
    starts = zip(sidebars, ("guides", "benchmarks", "base"), strict=True)
    site["website"]["navbar"]["left"] = [{"text": name, "href": entries(part)[0]["href"]} for name, part in starts]
    (folder / "_quarto.yml").write_text(yaml.safe_dump(site), encoding="utf-8")


class Page(HTMLParser):
    """A built page's anchors, the links that a reader may follow, and the files that it loads by itself."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors: set[str] = set()
        self.links: set[str] = set()
        self.loads: set[str] = set()
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value for name, value in attrs if value}
        self.anchors.add(given.get("id", ""))
        (self.links if tag == "a" else self.loads).update(given[name] for name in ("href", "src") if name in given)
        if tag == "span" and "math" in given.get("class", "").split():
            self.loads.add("an equation that is not MathML")


def faults(site: Path) -> Iterator[str]:
    parsed = cache(Page)
    for path in sorted(site.rglob("*.html")):
        page = parsed(path)
        for link in sorted(page.links | page.loads):
            parts = urlsplit(link)
            target = (path.parent / unquote(parts.path)).resolve() if parts.path else path
            if parts.netloc and link in page.loads:
                yield f"{path.relative_to(site)} needs the network for {link}"
            elif parts.scheme or parts.netloc:
                continue
            elif not target.is_file() or target.suffix == ".md":
                yield f"{path.relative_to(site)}: nothing at {link}"
            elif target.suffix == ".html" and unquote(parts.fragment) not in parsed(target).anchors:
                yield f"{path.relative_to(site)}: no such heading as {link}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    with TemporaryDirectory() as folder:
        stage(Path(folder))
        render_quarto(folder, Path(folder, "_site"), parser.parse_args().jobs)
        shutil.rmtree(SITE, ignore_errors=True)
        shutil.move(Path(folder, "_site"), SITE)
    if found := list(faults(SITE)):
        sys.exit("\n".join(found))
    print(
        f"{len(list(SITE.rglob('*.html')))} pages, with no broken link. Search needs a server: python -m http.server -b 127.0.0.1 -d _docs"
    )


if __name__ == "__main__":
    main()

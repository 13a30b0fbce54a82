"""The code blocks, headings and links of the project's Markdown."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent

LANGUAGES = {"bash": "sh", "shell": "sh", "console": "sh", "yml": "yaml", "py": "python"}

FENCE = re.compile(
    r"^(?: *<!-- not run: (?P<excuse>\S.*) -->\n)?"
    r" *```(?P<language>\w*).*\n(?P<text>(?:.*\n)*?) *```$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Block:
    """`excuse` is the reason in a line `<!-- not run: REASON -->` just above the block."""

    place: str
    language: str
    text: str
    excuse: str | None

    @property
    def must_run(self) -> bool:
        return self.language in ("sh", "yaml", "python") and not self.excuse


def pages() -> list[str]:
    """Every page, by its path from the root."""
    patterns = ("*.md", "docs/**/*.md", "examples/*/*.md", "bindings/*/*.md")
    return sorted(str(path.relative_to(ROOT)) for it in patterns for path in ROOT.glob(it))


def blocks(page: str) -> list[Block]:
    source = (ROOT / page).read_text()
    found = []
    for fence in FENCE.finditer(source):
        line = source.count("\n", 0, fence.start("language")) + 1
        language = LANGUAGES.get(fence["language"], fence["language"])
        found.append(Block(f"{page}:{line}", language, fence["text"], fence["excuse"]))
    return found


def links(page: str) -> list[str]:
    """Where the page's links and images lead, apart from other sites."""
    prose = re.sub(r"`[^`\n]*`", "", _prose(ROOT / page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


def anchors(path: Path) -> set[str]:
    """The anchors that GitHub makes of a file's headings."""
    headings = re.findall(r"^#+ (.+)$", _prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def _prose(path: Path) -> str:
    return FENCE.sub("", path.read_text())

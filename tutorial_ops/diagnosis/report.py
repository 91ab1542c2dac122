"""What `diagnose` returns, and how it shows itself."""

import html
import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from .kinds import KINDS, Kind

_MATHS = r"\$|\\[(\[]|\\(begin|ref|eqref)"


def as_text(text: str, indent: str = "  ") -> str:
    """`text` wrapped for a terminal. A line that starts with a space is code, and is kept."""
    return "\n".join(
        indent + line
        if line.startswith(" ")
        else textwrap.fill(
            line, 96, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
        )
        for line in text.splitlines()
    )


def as_html(text: str) -> str:
    """`text` escaped for a notebook, with `backticks` as code."""

    def convert(line: str) -> str:
        escaped = html.escape(line, quote=False)
        if line.startswith(" "):
            return f'<div style="font-family:monospace;white-space:pre">{escaped}</div>'
        marked = re.sub("`([^`]+)`", r"<code>\1</code>", escaped)
        return f'<div class="tex2jax_ignore">{marked}</div>'

    return "".join(map(convert, text.splitlines()))


def html_block(content: str, attributes: str = "") -> str:
    """A `div` whose text is never typeset as maths. MathJax 2 and 3 each need their class."""
    no_maths = ' class="tex2jax_ignore mathjax_ignore"' if re.search(_MATHS, content) else ""
    return f"<div{no_maths}{attributes}>{content}</div>"


@dataclass(frozen=True)
class Finding:
    kind: str
    what: str  # which result is wrong, by how much, and the likely mistake
    tried: str = ""  # on what input
    consequences: tuple["Finding", ...] = ()
    # The evidence for folding: the kinds that a probe showed to follow from this finding, the kind
    # that it showed this one to follow from, and the operator that overflowed on the way to it.
    explains: tuple[str, ...] = field(default=(), repr=False)
    cause: str = field(default="", repr=False)
    overflow: str = field(default="", repr=False)
    advice: Kind | None = field(default=None, repr=False)  # where more is known than the kind

    @property
    def message(self) -> str:
        return f"{self.what}\nTried with {self.tried}." if self.tried else self.what

    @property
    def fix(self) -> str:
        return (self.advice or KINDS[self.kind]).fix

    @property
    def lesson(self) -> str:
        return (self.advice or KINDS[self.kind]).lesson

    def _reading(self) -> str:
        section = (self.advice or KINDS[self.kind]).section
        return f"Lesson: {self.lesson}" + f', under "{section}"' * bool(section)

    def _details(self) -> str:
        folded = (f"As a result, {c.kind}: {c.what.splitlines()[0]}" for c in self.consequences)
        return "\n".join([self.message, *folded])


def _follows(finding: Finding, other: Finding) -> bool:
    """Whether there is evidence that `finding` is a result of `other`."""
    one_overflow = other.kind == "nonfinite" and finding.overflow == other.overflow != ""
    shown = finding.kind in other.explains or finding.cause == other.kind or one_overflow
    return shown and finding.kind != other.kind


def fold(findings: Iterable[Finding]) -> list[Finding]:
    """The first finding of each kind, causes first, each with its proven consequences under it."""
    findings = list(findings)
    kinds, order = {finding.kind for finding in findings}, list(KINDS)
    first: dict[tuple[str, bool], Finding] = {}
    for finding in findings:  # one with a known cause must not hide another of its kind
        first.setdefault((finding.kind, finding.cause in kinds), finding)
    waiting = sorted(first.values(), key=lambda finding: order.index(finding.kind))
    roots: dict[str, Finding] = {}
    while waiting:
        unexplained = (f for f in waiting if not any(_follows(f, other) for other in waiting))
        family = [next(unexplained, waiting[0])]
        waiting.remove(family[0])
        for member in family:
            results = [finding for finding in waiting if _follows(finding, member)]
            waiting = [finding for finding in waiting if finding not in results]
            family += results
        roots.setdefault(family[0].kind, replace(family[0], consequences=tuple(family[1:])))

    def rank(root: Finding) -> int:
        return min(order.index(finding.kind) for finding in (root, *root.consequences))

    return sorted(roots.values(), key=rank)


@dataclass(frozen=True, repr=False)
class Report:
    findings: list[Finding]  # root causes only, the likeliest first
    skipped: Mapping[str, str]  # kind: why it was not tried, or not fully

    @property
    def ok(self) -> bool:
        return not self.findings

    def _heading(self) -> str:
        count = len(self.findings)
        if self.ok and len(self.skipped) == len(KINDS):
            return "? No trial was finished"
        return "✓ No fault found" if self.ok else f"✗ {count} fault{'s' * (count > 1)} found"

    def _untried(self) -> list[str]:
        """The skipped kinds, those with one reason together. Beside a fault, only their names."""
        if not self.ok:
            return [f"{', '.join(self.skipped)}. `skipped` has the reasons."] * bool(self.skipped)
        by_reason: dict[str, list[str]] = {}
        for kind, reason in self.skipped.items():
            by_reason.setdefault(reason, []).append(kind)
        return [f"{', '.join(kinds)}: {reason}" for reason, kinds in by_reason.items()]

    def __repr__(self) -> str:
        parts = [self._heading()]
        for number, finding in enumerate(self.findings, 1):
            body = f"{finding._details()}\nRepair: {finding.fix}\n{finding._reading()}"
            parts.append(f"{number}. {finding.kind}\n{as_text(body, '   ')}")
        if untried := "\n".join(self._untried()):
            parts.append(f"Not tried, or not fully:\n{as_text(untried, '   ')}")
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        def row(tag: str, *cells: str) -> str:
            style = 'style="text-align:left;vertical-align:top"'
            return f"<tr>{''.join(f'<{tag} {style}>{cell}</{tag}>' for cell in cells)}</tr>"

        page = f"<b>{self._heading()}</b>"
        if self.findings:
            rows = (
                row(
                    "td",
                    f'<b style="white-space:nowrap">{finding.kind}</b>',
                    as_html(finding._details()),
                    as_html(f"{finding.fix}\n{finding._reading()}"),
                )
                for finding in self.findings
            )
            header = row("th", "Kind", "What happened", "Usual repair")
            page += f'<table style="table-layout:auto">{header}{"".join(rows)}</table>'
        if untried := "\n".join(self._untried()):
            page += f"<div><i>Not tried, or not fully:</i>{as_html(untried)}</div>"
        return html_block(page)

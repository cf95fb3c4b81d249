"""What a sweep returns: its rows, and a table of the machines that it found."""

from __future__ import annotations

from dataclasses import dataclass

from extractor.display.tables import as_grid, as_html_grid
from extractor.experiments.journal import Row
from extractor.words import counted

LISTED_GROUPS, LISTED_ERRORS = 20, 5  # so that it fits on a screen


@dataclass(frozen=True, repr=False)
class Sweep:
    """`rows` has a dict for each checkpoint, as `pandas.DataFrame` takes them."""

    rows: list[Row]
    resumed: int  # how many were done already

    @property
    def groups(self) -> dict[str, list[Row]]:
        """The checkpoints that are one machine, the largest group first."""
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(row["group"], []).append(row)
        return {name: rows for name, rows in sorted(groups.items(), key=lambda pair: -len(pair[1])) if name}

    def __repr__(self) -> str:
        failed = [row for row in self.rows if row["status"] != "ok"]
        cut_short = [row for row in self.rows if row["status"] == "ok" and row["error"]]
        lines = [f"{counted(len(self.rows), 'checkpoint')}: {counted(len(self.groups), 'machine')}"]
        lines[0] += f", {len(failed):,} failed"
        if self.resumed:
            lines[0] += f", {self.resumed:,} done before"
        if cut_short:
            lines[0] += f", {len(cut_short):,} cut short"
        if self.groups:
            lines.append(as_grid(self._listed()))
        return "\n".join(lines + [f"{row['file']}: {row['error']}" for row in [*failed, *cut_short][:LISTED_ERRORS]])

    def _repr_html_(self) -> str | None:
        return as_html_grid(self._listed()) if self.groups and not any(row["error"] for row in self.rows) else None

    def _listed(self) -> list[Row]:
        listed = []
        for name, rows in list(self.groups.items())[:LISTED_GROUPS]:
            verdicts = "/".join(sorted({row["machine_vs_target"] or "-" for row in rows}))
            row = {"group": name, "checkpoints": len(rows), "kind": rows[0]["kind"], "states": rows[0]["n_states"]}
            listed.append(row | {"vs target": verdicts, "such as": rows[0]["file"]})
        return listed
